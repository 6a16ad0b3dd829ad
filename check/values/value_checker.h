// Holds the shards of any front end against their expected values, tensor by tensor.
#pragma once

#include "check/values/agreement.h"
#include "core/record/result.h"

namespace shardcheck {

// Once a tensor is wrong, a front end goes on only to the end of its phase: later errors would be
// consequences.
class ValueChecker {
 public:
  explicit ValueChecker(Topology topology) : topology_(std::move(topology)) {}

  // A run may resume on another mesh.
  void set_topology(Topology topology) { topology_ = std::move(topology); }

  // The run's own values, assembled, for the next phase to start from; none if they are wrong.
  std::optional<Assembled> check(const ShardedTensor& tensor, const Expected& expected);
  // The largest error as a share of the tolerance, if the tensor is right. It makes no finding, and
  // only a tensor that `counts` is tallied. Ask only of one that is covered.
  std::optional<double> try_check(const ShardedTensor& tensor, const Expected& expected,
                                  bool counts);
  // Whether the shards make up a tensor of `shape`. `check` asks this itself.
  bool check_coverage(const ShardedTensor& tensor, const Shape& shape, std::string_view site);
  // Whether the copies of each element agree bit for bit, within each of `groups` or else on all
  // ranks. Ask only of a tensor that is covered.
  bool check_replicas(const ShardedTensor& tensor, Sameness due, std::string_view site,
                      const GroupSplit* groups = nullptr);
  // For what only a front end can see.
  void report(const ShardedTensor& tensor, std::string_view site, Finding finding);
  void report(const ShardedTensor& tensor, std::string_view site, CoverageGap gap);

  // Of the first tensor that was wrong.
  const std::optional<Finding>& finding() const { return finding_; }
  const PassSummary& tally() const { return tally_; }

 private:
  Finding describe(const Departure& departure) const;
  void note_errors(const Departure& departure);

  Topology topology_;
  PassSummary tally_;
  std::optional<Finding> finding_;
};

}  // namespace shardcheck
