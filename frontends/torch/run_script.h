// Runs a PyTorch script on simulated or real ranks, and checks it. See docs/pytorch.md.
#pragma once

#include "core/record/history.h"
#include "core/record/result.h"
#include "frontends/torch/launched_job.h"

namespace shardcheck::torch {

struct ScriptRun {
  Result result;
  std::vector<History> histories;
  std::vector<SharedStack> stacks;  // of every rank that still ran when time was up
  bool was_interrupted = false;     // by SIGINT, which the caller should raise again
};

// Throws InputError unless the script exists.
void check_script(const ScriptOptions& options);

// Throws InputError or CannotRun. No process outlives the call. `followers` are the other ranks of
// a launcher's job.
ScriptRun run_script(const ScriptOptions& options, Followers* followers = nullptr);

// Notes in the later run's result whether it made the calls of the first.
void compare_runs(const ScriptRun& first, ScriptRun& later);

}  // namespace shardcheck::torch
