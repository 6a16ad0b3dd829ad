// Serves the ranks of one launch until all have ended, none can go on, or time is up.
#pragma once

#include "frontends/torch/fork_server.h"
#include "frontends/torch/script_oracle.h"

namespace shardcheck::torch {

struct SessionOutcome {
  std::vector<History> histories;
  std::vector<Finding> findings;
  std::vector<std::string> notes;
  std::int64_t calls = 0;
  bool timed_out = false;
};

SessionOutcome run_session(ForkServer& server, Role role, ScriptOracle& oracle,
                           int timeout_seconds);

}  // namespace shardcheck::torch
