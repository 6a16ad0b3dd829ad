// The ranks that got beyond a call without making it. Either they left it out, or it is one too
// many.
#pragma once

#include "check/calls/call_order.h"
#include "check/calls/diagnosis.h"
#include "check/calls/step_patterns.h"

namespace shardcheck::calls {

// `sides` is the calls of `match`, by label. Empty if no member is known to have gone past.
std::optional<Blame> blame_for_going_past(const RunRecord& run, CallOrder& order,
                                          StepPatterns& patterns, const Match& match,
                                          const std::vector<Calls>& sides);

}  // namespace shardcheck::calls
