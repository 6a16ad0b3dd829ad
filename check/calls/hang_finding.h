#pragma once

#include "check/calls/diagnosis.h"

namespace shardcheck::calls {

// The finding for a diagnosis, with its evidence. `overtaken` is from `reconcile`, if the histories
// are partial.
Finding hang_finding(const RunRecord& run, const Diagnosis& diagnosis, const Calls& overtaken = {});

}  // namespace shardcheck::calls
