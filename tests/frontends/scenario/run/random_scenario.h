#pragma once

#include <cstdint>
#include <string>

namespace shardcheck {

// A valid scenario with no faults, drawn from all features at once.
std::string random_scenario(std::uint64_t seed);

}  // namespace shardcheck
