// A scenario file as read. The checker is never given one, since it holds the faults.
#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "core/job/fault.h"
#include "core/job/job.h"
#include "core/job/program.h"
#include "core/record/finding.h"

namespace shardcheck {

// Each field that is set must match the first finding.
struct Expectation {
  std::optional<FindingKind> kind;
  std::optional<std::string> site;
  std::optional<int> step;
  std::optional<std::string> tensor;
  std::optional<Ranks> culprits;  // sorted
};

struct Scenario {
  std::string name;
  std::string source;
  std::string description;
  std::variant<Job, Program> work;
  std::vector<Fault> faults;
  std::optional<Expectation> expect;
};

}  // namespace shardcheck
