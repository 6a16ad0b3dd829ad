// Turns what ranks did into a program scenario, so that a finding can be replayed without them.
#pragma once

#include <span>
#include <string>

#include "core/job/program.h"
#include "core/record/finding.h"
#include "core/record/history.h"

namespace shardcheck {

// `histories` has one entry for each rank, in order. Ranks that made the same calls share lines.
// A history does not say when a finished call was waited for, so the program waits as early as the
// run allows. Group creations are left out: a program makes all its groups before its first line.
Program program_of(std::span<const History> histories);

struct Reenactment {
  std::string scenario;       // the text of a program scenario
  bool same_finding = false;  // in the simulator; only then does it have an `expect`
};

Reenactment reenact(std::span<const History> histories, const Finding& finding,
                    const std::string& name);

}  // namespace shardcheck
