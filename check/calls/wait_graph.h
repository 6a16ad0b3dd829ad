#pragma once

#include <vector>

#include "check/calls/dispute.h"

namespace shardcheck::hang {

// Calls that wait for nothing outside themselves: a cycle, or calls whose partners have exited.
struct Knot {
  std::vector<Dispute> disputes;
  Ranks awaited;  // the ranks that those calls wait for
};

// The call that a rank is stuck in.
std::optional<CallRef> blocking_call(const RunRecord& run, GlobalRank rank);

// Follows who waits for whom, from each stream's first open position, to the ends.
std::vector<Knot> find_knots(const RunRecord& run, const std::vector<Dispute>& open);

}  // namespace shardcheck::hang
