// Who is at fault for a wrong tensor.
#pragma once

#include "check/values/agreement.h"
#include "core/record/finding.h"

namespace shardcheck {

// Sets the finding's culprits or else its suspects, unless a cause has named some.
void assign_blame(const Departure& departure, const Topology& topology, Finding& finding);

}  // namespace shardcheck
