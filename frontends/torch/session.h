// Serves the ranks of one launch until all have ended, none can go on, or time is up.
#pragma once

#include <functional>
#include <stop_token>

#include "core/record/finding.h"
#include "frontends/torch/fork_server.h"
#include "frontends/torch/router.h"

namespace shardcheck::torch {

struct SessionOutcome {
  std::vector<History> histories;
  std::vector<Finding> findings;
  std::vector<std::string> notes;
  std::int64_t calls = 0;
  bool timed_out = false;     // or was interrupted
  Ranks busy;                 // then: those that were in no wait, and had not ended
  std::string network_error;  // the first that a real rank's library raised
  std::string limit;          // what a rank needed, and the simulation lacks
};

// Runs the ranks that a script starts by itself. Returns whether the script should go on.
using Spawner = std::function<bool(const Fields& request)>;

// Of the ranks if `rerun` is null. Throws CannotRun if a rank refuses the job.
SessionOutcome run_session(ForkServer& server, const Json& rerun, int timeout_seconds,
                           const Spawner& spawn = {}, const std::stop_token& stop = {});

}  // namespace shardcheck::torch
