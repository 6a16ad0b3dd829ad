// Findings that one rank's history shows by itself. Ranks that did the same share a finding.
#pragma once

#include <vector>

#include "check/calls/run_record.h"
#include "core/record/finding.h"

namespace shardcheck::calls {

// Bad ranks and exceptions, the earliest first, leaving out the ranks in `excused`.
std::vector<Finding> find_breakdowns(const RunRecord& run, const Ranks& excused);

// One for each site, the earliest first.
std::vector<Finding> find_races(const RunRecord& run);

}  // namespace shardcheck::calls
