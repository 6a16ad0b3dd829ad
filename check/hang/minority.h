// The weakest evidence: who is outnumbered. Each function returns no ranks if nobody clearly is.
#pragma once

#include "check/hang/wait_graph.h"

namespace shardcheck::hang {

// Of calls that met with different arguments or labels.
Ranks outnumbered_in(const RunRecord& run, const Dispute& dispute);

Ranks outnumbered_in(const RunRecord& run, const Knot& knot);

}  // namespace shardcheck::hang
