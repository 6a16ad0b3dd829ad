#pragma once

#include "core/job/scenario.h"
#include "core/record/result.h"

namespace shardcheck {

// Sets `as_expected` and `surprises`. With no expectation, only a clean verdict is as expected.
void hold_against(const std::optional<Expectation>& expect, Result& result);

}  // namespace shardcheck
