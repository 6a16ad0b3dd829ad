// Parts of a scenario in a few words.
#pragma once

#include <string>

#include "cli/console.h"
#include "core/job/scenario.h"

namespace shardcheck::cli {

// "name: 8 ranks (dp 2, tp 2, pp 2), ZeRO-1 per_param, adamw, fp32", with a newline.
std::string title_line(const Scenario& scenario, const Console& console);

// "8 ranks (dp 2, tp 2, pp 2), ZeRO-1 per_param"
std::string describe_mesh(const Parallel& parallel);
// "rescale grad.reduce_dp by 1/ep where step is 2"
std::string describe_fault(const Fault& fault);
// "kind deadlock, culprits 2-3"
std::string describe_expectation(const Expectation& expect);

}  // namespace shardcheck::cli
