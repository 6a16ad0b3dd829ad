// Ranks of a real job that hold up the others without being in a call that waits.
#pragma once

#include "check/calls/match.h"

namespace shardcheck::calls {

// `open` holds each stream's first unfinished position, and `overtaken` is from `reconcile`.

// Ranks that queued calls and never finished them, though their partners did. `idle` is below.
Ranks stalled_ranks(const RunRecord& run, const std::vector<Match>& open, const Calls& overtaken,
                    const Ranks& idle);

// Awaited ranks with nothing unfinished that could hold them.
Ranks idle_ranks(const RunRecord& run, const std::vector<Match>& open);

// Awaited ranks with only transfers unfinished, while a peer with the same ones went on to a
// collective: so those transfers do not hold up a host.
Ranks outpaced_ranks(const RunRecord& run, const std::vector<Match>& open);

// Members whose device never began a call that is next in line, while others' did.
Ranks unstarted_ranks(const RunRecord& run, const Match& match);

}  // namespace shardcheck::calls
