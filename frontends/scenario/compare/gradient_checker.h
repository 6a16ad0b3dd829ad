// Checks one step from its loss to its clipped gradients, given the run's working weights.
#pragma once

#include "frontends/scenario/compare/step.h"

namespace shardcheck {

// Fills in the step's summary. Returns the run's own clipped gradients, unless the step is then
// settled or was skipped. `overflows` holds the earlier steps, and is given this one.
TensorSet check_backward(const CheckedPass& pass, const TensorSet& weights,
                         OverflowHistory& overflows, CheckedStep& step);

std::string blows_up(int step);

}  // namespace shardcheck
