#pragma once

#include "core/comm.h"
#include "core/device.h"
#include "core/program.h"

namespace shardcheck {

// Creates the program's groups, then runs the lines that name this rank.
void run_program(const Program& program, Comm& comm, Device& device);

}  // namespace shardcheck
