// A History as a series of updates, so that a copy in another process can follow it call by call.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/record/history.h"

namespace shardcheck {

class HistoryEncoder {
 public:
  // What has changed since the last call; the first time, everything. `history` may only have
  // grown, and have changed its ending and the progress of open events.
  std::string update(const History& history);

 private:
  std::size_t strings_ = 1;  // every history starts with the empty string
  std::size_t groups_ = 0;
  std::size_t splits_ = 0;
  std::size_t events_ = 0;
  std::size_t races_ = 0;
  std::size_t notes_ = 0;
  std::vector<std::uint32_t> open_;  // events that are pending or not yet awaited
};

// Throws WireError unless the update is well formed and leaves a history that `rank` could have
// made: every index in range, every rank in its group.
void apply_history_update(std::string_view update, GlobalRank rank, int world_size,
                          History& history);

}  // namespace shardcheck
