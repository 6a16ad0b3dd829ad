// Compares calls between two runs of one program.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/record/finding.h"
#include "core/record/history.h"

namespace shardcheck {

// The launches of one pass on one backend.
struct CallRecord {
  std::string backend;
  std::vector<std::vector<History>> launches;
};

struct CallComparison {
  std::int64_t same = 0;
  std::optional<Finding> difference;
};

// Kind, arguments, group, label and batch must agree, call by call on every rank. A rank that was
// stopped in one run is compared as far as it came, since a real network may buffer.
CallComparison compare_calls(const CallRecord& expected, const CallRecord& actual);

}  // namespace shardcheck
