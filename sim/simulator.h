// Runs every rank of a job in this process, under the rules of docs/simulator.md.
#pragma once

#include <functional>
#include <vector>

#include "core/comm/comm.h"
#include "core/record/history.h"

namespace shardcheck {

struct SimOptions {
  int workers = 0;          // threads that run the ranks; 0: one for each core; 1: the caller alone
  bool os_threads = false;  // give each rank an OS thread, for gdb and ThreadSanitizer
  std::size_t stack_bytes = 1 << 20;  // of a rank that has no OS thread, with its guard
};

// Calls `rank_main` once for each rank, lets every rank run until it can go no further, and returns
// their histories. What a rank throws is in its history. Tensors must be in host memory, and each
// belongs to one rank. The outcome does not depend on `options`. Safe to call from several threads
// at once. Throws CannotRun if the machine cannot give the threads or stacks.
std::vector<History> simulate(int world_size, const std::function<void(Comm&)>& rank_main,
                              const SimOptions& options = {});

}  // namespace shardcheck
