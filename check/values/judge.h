// Holds one phase's tensors against their expected values, and words the finding if any departs.
#pragma once

#include <functional>

#include "check/values/causes.h"
#include "check/values/coverage.h"
#include "core/record/result.h"

namespace shardcheck {

// What a wrong value says about who is at fault.
enum class Blame : std::uint8_t {
  kHolder,  // it was computed locally from inputs that are known to be right
  kOwner,   // it was copied from the rank whose ZeRO shard it is
  kGroup,   // many ranks had a hand in it
};

struct Expected {
  TensorId id;
  const Values& values;
  double tolerance = 0;
  std::string_view site;
  Blame blame = Blame::kGroup;
  const Values* previous = nullptr;
  std::function<Cause(const Departure&)> explain;
};

class Judge {
 public:
  Judge(StepRecord& record, const Coverage& coverage, PassSummary& tally)
      : record_(record), coverage_(coverage), tally_(tally) {}

  // Returns the run's own values, assembled; nothing if they depart.
  Assembled check(const Expected& expected);
  // Replicas that one collective made must agree bit for bit.
  void check_identical_replicas(const TensorId& id, std::string_view site);
  void report(Finding finding);

  // Of the first tensor that departed, with a note on the others of its phase.
  std::optional<Finding> finding() const;
  bool has_finding() const { return first_.has_value(); }

 private:
  Finding describe(const Expected& expected, const Departure& departure) const;
  void assign_blame(const Expected& expected, const Departure& departure, Finding& finding) const;
  std::string place(const Ranks& ranks) const;

  StepRecord& record_;
  const Coverage& coverage_;
  PassSummary& tally_;
  std::optional<Finding> first_;
  std::vector<std::string> others_;
};

}  // namespace shardcheck
