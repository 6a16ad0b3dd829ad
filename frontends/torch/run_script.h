// Runs a PyTorch script on simulated ranks, and checks it. See docs/pytorch.md.
#pragma once

#include "core/record/history.h"
#include "core/record/result.h"
#include "frontends/torch/script_options.h"

namespace shardcheck::torch {

struct ScriptRun {
  Result result;
  std::vector<History> histories;
  std::vector<SharedStack> stacks;  // of every rank that still ran when time was up
  bool was_interrupted = false;     // by SIGINT, which the caller should raise again
};

// Throws InputError or CannotRun. No process outlives the call.
ScriptRun run_script(const ScriptOptions& options);

}  // namespace shardcheck::torch
