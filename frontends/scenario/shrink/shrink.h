// The smallest scenario with the same finding.
#pragma once

#include <string>
#include <string_view>

#include "frontends/scenario/read/reader.h"
#include "frontends/scenario/run/run.h"

namespace shardcheck {

struct CheckedScenario {
  Scenario scenario;
  Result result;
};

struct Shrunk {
  CheckedScenario original;
  CheckedScenario smallest;
  std::string text;  // the smallest as a file, with an `expect` that fits it
  int runs = 0;
};

// No single cut that shrinking knows makes the outcome smaller still. Throws InputError if the
// scenario is bad or has no finding.
Shrunk shrink_scenario(std::string_view text, const std::string& origin,
                       const ReadOptions& read_options, const RunOptions& run_options);

}  // namespace shardcheck
