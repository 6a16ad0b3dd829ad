// The weakest evidence: who is outnumbered. Each function returns no ranks if nobody clearly is.
#pragma once

#include "check/calls/wait_graph.h"

namespace shardcheck::calls {

// Of calls that met with different arguments or labels.
Ranks outnumbered_in(const RunRecord& run, const Match& match);

Ranks outnumbered_in(const RunRecord& run, const Cycle& cycle);

// Whether `rank` finished a collective on a group of that size. If not, that it did without a call
// on `group` is no vote against the call.
bool used_like_group(const RunRecord& run, GlobalRank rank, const Group& group);

}  // namespace shardcheck::calls
