// Copies calls out of the histories, as the parts of a finding.
#pragma once

#include "check/calls/run_record.h"
#include "core/record/finding.h"

namespace shardcheck::calls {

Spot spot_of(const History& history, const StoredLabel& label);

// Splits `calls` into the classes that one Side can stand for.
std::vector<Calls> alike_calls(const RunRecord& run, const Calls& calls);
Side side_of(const RunRecord& run, const Calls& alike);
std::vector<Side> sides_of(const RunRecord& run, const std::vector<Calls>& classes);

// The few calls of a rank before `end`.
LastCalls calls_before(const RunRecord& run, CallRef end);

// A finding with the step and site of `label`, which is of `rank`.
Finding finding_at(const RunRecord& run, FindingKind kind, GlobalRank rank,
                   const StoredLabel& label);
// With its op too.
Finding finding_at(const RunRecord& run, FindingKind kind, CallRef call);

// Sets the finding's waiting ranks: all that are stuck and not accused.
void find_waiting(const RunRecord& run, Finding& finding);

}  // namespace shardcheck::calls
