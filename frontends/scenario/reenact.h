// A finding of a real job, as a program scenario.
#pragma once

#include <span>
#include <string>

#include "core/record/finding.h"
#include "core/record/history.h"

namespace shardcheck {

struct Reenactment {
  std::string scenario;       // the text of a program scenario
  bool same_finding = false;  // in the simulator; only then does it have an `expect`
};

Reenactment reenact(std::span<const History> histories, const Finding& finding,
                    const std::string& name);

}  // namespace shardcheck
