// What an error says once the tensor's making is known: which replica spoilt a gradient, and what
// a wrong norm counted.
#pragma once

#include "check/values/agreement.h"

namespace shardcheck {

// Sets `suspects` where the cause names some.
std::optional<ErrorCause> find_cause(const Departure& departure, const Topology& topology,
                                     Ranks& suspects);

}  // namespace shardcheck
