// The call checker's findings for a script, with what only Python knows: stacks, store keys,
// communicators and streams.
#pragma once

#include "frontends/torch/connections.h"
#include "frontends/torch/router.h"

namespace shardcheck::torch {

// Where a rank is.
struct Whereabouts {
  struct Wait {
    const Stack* stack = nullptr;
    std::optional<std::string> store_key;  // if it waits for one
    std::optional<Connecting> connecting;
  };
  std::vector<Wait> waits;  // one for each thread that is blocked
  const Stack* ended_at = nullptr;
};

// `places` has one entry for each rank.
std::vector<Finding> explain_script(const Router& router, const Incidents& incidents,
                                    const std::vector<Whereabouts>& places);

}  // namespace shardcheck::torch
