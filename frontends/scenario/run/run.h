// Runs a scenario on a backend and checks it.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>

#include "check/calls/timeline.h"
#include "core/job/scenario.h"
#include "core/record/result.h"

namespace shardcheck {

class Backend;

struct Progress {
  std::string_view pass;
  int step = 0;  // that is now running
  int steps = 0;
  double share = 0;  // of all passes' steps, done
};

struct RunOptions {
  int workers = 0;          // threads that run the simulated ranks; 0: one for each core
  bool os_threads = false;  // give each rank an OS thread
  // Where to write step-N.safetensors, of the run in the declared types.
  std::optional<std::filesystem::path> dump_dir;
  Drawings drawings;
  std::function<void(const Progress&)> on_progress;  // from any thread, as each step begins
};

// Safe to call from several threads at once. Throws InputError, whose message starts with the
// scenario's key ("faults[0]: ..."), if a fault never fires, and CannotRun if a dump fails
// or the scenario would not fit in memory.
Result run_scenario(const Scenario& scenario, const RunOptions& options = {});

// The same on a backend of the caller's making.
Result run_scenario(const Scenario& scenario, Backend& backend, const RunOptions& options = {});

}  // namespace shardcheck
