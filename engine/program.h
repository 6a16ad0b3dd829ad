#pragma once

#include "core/comm/comm.h"
#include "core/comm/device.h"
#include "core/job/program.h"

namespace shardcheck {

// One for each of its groups. Each is as large as the world, so ranks in one process share them.
std::vector<GroupSplit> splits_of(const Program& program);

// Creates the program's groups, then runs the lines that name this rank.
void run_program(const Program& program, std::span<const GroupSplit> splits, Comm& comm,
                 Device& device);

}  // namespace shardcheck
