#pragma once

#include <vector>

#include "core/record/history.h"

namespace shardcheck {

// NCCL never compares arguments and may buffer, so a call can complete although it disagrees with
// its partners, or has none. This makes such calls, and those behind them in their sequence,
// pending again, as the simulator would have left them, and drops the failures that their data may
// have caused. Returns whether any arguments disagree.
bool reopen_unmatched_calls(std::vector<History>& histories);

}  // namespace shardcheck
