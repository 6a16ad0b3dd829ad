// Joins the logs of a job into a history for each rank.
#pragma once

#include <span>

#include "frontends/dumps/dump.h"
#include "frontends/dumps/evidence.h"
#include "frontends/dumps/log.h"

namespace shardcheck::traces {

// From NCCL's call lines if there are any, or else from the watchdog's. `groups` serves the
// latter. Throws InputError if the logs are of several runs.
Evidence join_logs(std::span<const Log> logs, std::vector<DumpGroup> groups, int least_world_size);

// From the watchdog's lines alone.
Evidence join_timeouts(std::span<const Log> logs, std::vector<DumpGroup> groups,
                       int least_world_size);

}  // namespace shardcheck::traces
