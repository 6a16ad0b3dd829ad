#pragma once

#include "core/job/scenario.h"
#include "core/record/result.h"

namespace shardcheck {

// Sets `expects_finding` and `surprises`.
void hold_against(const std::optional<Expectation>& expect, Result& result);

}  // namespace shardcheck
