// A host logs calls that its device has yet to reach, so calls that all members logged may still
// wait for each other.
#pragma once

#include <vector>

#include "check/calls/run_record.h"

namespace shardcheck::calls {

// Runs each rank's calls one after another, and gives by rank the first that cannot run, or else
// its number of calls. A pending call never runs. Unless `transfers_block`, other transfers always
// do, as they would if they were posted ahead.
std::vector<std::uint32_t> replay_logs(const RunRecord& run, bool transfers_block);

}  // namespace shardcheck::calls
