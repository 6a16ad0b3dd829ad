#pragma once

#include "check/calls/diagnosis.h"

namespace shardcheck::calls {

// The finding for a deadlock or mismatch. Its rows do not grow with the number of ranks.
Finding word(const RunRecord& run, const Diagnosis& diagnosis);

}  // namespace shardcheck::calls
