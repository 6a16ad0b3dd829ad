// A program as the text of a scenario file.
#pragma once

#include <string>

#include "core/job/program.h"
#include "core/record/finding.h"

namespace shardcheck {

// One line of text for each line of the program. `expected`, if given, becomes the file's `expect`:
// its kind and its culprits.
std::string program_scenario_text(const Program& program, const std::string& name,
                                  const Finding* expected = nullptr);

}  // namespace shardcheck
