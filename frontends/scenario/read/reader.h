// Reads a scenario, checks it and resolves every default.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "core/job/scenario.h"

namespace shardcheck {

struct ReadOptions {
  std::vector<std::string> overrides;  // "parallel.tp=4"; the value null removes a key
  bool no_faults = false;              // drop `faults` and `expect`
};

// Both throw InputError, naming the file, the key and the cause.
Scenario read_scenario_file(const std::filesystem::path& path, const ReadOptions& options = {});
// `origin` stands for the file: it starts each message, and its stem is the default name.
Scenario read_scenario_text(std::string_view text, const std::string& origin,
                            const ReadOptions& options = {});

// The number of ranks; with a checkpoint, of the larger mesh.
int largest_world(const Scenario& scenario);

}  // namespace shardcheck
