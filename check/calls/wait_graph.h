#pragma once

#include <vector>

#include "check/calls/match.h"

namespace shardcheck::calls {

// Calls that wait for nothing outside themselves: a cycle, or calls whose partners have exited.
struct Cycle {
  std::vector<Match> matches;
  Ranks awaited;  // the ranks that those calls wait for
};

// The call that a rank is stuck in.
std::optional<CallRef> blocking_call(const RunRecord& run, GlobalRank rank);
// Of those of `ranks` that are stuck.
Calls blocking_calls(const RunRecord& run, const Ranks& ranks);

// Follows who waits for whom, from each stream's first open position, to the ends.
std::vector<Cycle> find_cycles(const RunRecord& run, const std::vector<Match>& open);

}  // namespace shardcheck::calls
