// Serves the judge: rank 0, which lives on after the script to work out what the ranks should have
// held. It asks for the extra launches, and hands tensors to the value checker.
// python/shardcheck/_oracle/judge is the other end.
#pragma once

#include "core/record/result.h"
#include "frontends/torch/fork_server.h"

namespace shardcheck::torch {

// Call it once the ranks of `server` have ended. Adds what was compared to `result`, and the
// finding or the reason why there is no verdict.
void compare_values(ForkServer& server, const ScriptOptions& options, Result& result);

}  // namespace shardcheck::torch
