// The call checker's findings for a script, with what only Python knows: stacks and store keys.
#pragma once

#include "frontends/torch/router.h"

namespace shardcheck::torch {

// Where a rank is.
struct Whereabouts {
  struct Wait {
    const Stack* stack = nullptr;
    std::optional<std::string> store_key;  // none if it waits for a call
  };
  std::vector<Wait> waits;  // one for each thread that is blocked
  const Stack* ended_at = nullptr;
};

// `places` has one entry for each rank.
std::vector<Finding> explain_script(const Router& router, const std::vector<Whereabouts>& places);

}  // namespace shardcheck::torch
