// The wording that only dumps and logs need.
#pragma once

#include "check/calls/diagnosis.h"

namespace shardcheck::calls {

// The finding where no rank's program is shown to be wrong. `overtaken` is from `reconcile`.
Finding word_stall(const RunRecord& run, const Diagnosis& diagnosis, const Calls& overtaken);

// Rows for a deadlock or mismatch: its place in the dumps, the broken pattern and the stacks.
std::vector<Detail> record_rows(const RunRecord& run, const Diagnosis& diagnosis);

}  // namespace shardcheck::calls
