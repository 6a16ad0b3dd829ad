// How much memory a scenario will take, so that one that cannot fit is refused before it starts.
#pragma once

#include "core/job/scenario.h"

namespace shardcheck {

// Bytes at the peak of a run on simulated ranks. docs/performance.md says how near this comes.
double estimate_memory(const Scenario& scenario);

// Throws CannotRun, with both figures, if that is more than this process may have.
void require_memory(const Scenario& scenario, bool os_threads);

}  // namespace shardcheck
