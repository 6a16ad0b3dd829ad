// The text of a scenario file, from its document or from a program.
#pragma once

#include <string>

#include "base/json.h"
#include "core/job/program.h"
#include "core/record/finding.h"

namespace shardcheck {

// JSON as people write scenarios: what fits on a line stays on one. Ends with a newline.
std::string compact_json(const Json& document);

// One line of text for each line of the program. `expected`, if given, becomes the file's `expect`:
// its kind and its culprits.
std::string program_scenario_text(const Program& program, const std::string& name,
                                  const Finding* expected = nullptr);

}  // namespace shardcheck
