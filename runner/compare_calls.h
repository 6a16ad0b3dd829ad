// Compares calls between ranks, and between two runs of one scenario.
#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "core/finding.h"
#include "core/history.h"

namespace shardcheck {

// NCCL never compares arguments and may buffer, so a call can complete although it disagrees with
// its partners, or has none. This makes such calls, and those behind them in their sequence,
// pending again, as the simulator would have left them, and drops the failures that their data may
// have caused. Returns whether any arguments disagree.
bool reopen_unmatched_calls(std::vector<History>& histories);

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
