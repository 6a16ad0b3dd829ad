#pragma once

#include <optional>

#include "check/calls/run_record.h"
#include "core/record/finding.h"

namespace shardcheck::calls {

// Completed collectives that the ranks launched in orders which no one order can satisfy.
std::optional<Finding> find_order_hazard(const RunRecord& run);

}  // namespace shardcheck::calls
