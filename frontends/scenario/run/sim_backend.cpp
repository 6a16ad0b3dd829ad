#include "frontends/scenario/run/sim_backend.h"

#include <atomic>
#include <new>

#include "engine/program.h"

namespace shardcheck {

std::vector<History> SimBackend::launch(const LaunchPlan& plan, FaultSet& faults,
                                        SnapshotSink& sink) {
  return run_ranks(plan.placement.mesh().world_size(),
                   [&](Comm& comm) { run_rank(plan, faults, comm, device_, sink); });
}

std::vector<History> SimBackend::launch(const Program& program) {
  const std::vector<GroupSplit> splits = splits_of(program);
  return run_ranks(program.world_size,
                   [&](Comm& comm) { run_program(program, splits, comm, device_); });
}

// The ranks share this process's memory, so the one that finds it used up is not to blame.
std::vector<History> SimBackend::run_ranks(int world_size,
                                           const std::function<void(Comm&)>& rank_main) const {
  std::atomic<bool> out_of_memory = false;
  const auto guarded = [&](Comm& comm) {
    try {
      if (!out_of_memory) rank_main(comm);
    } catch (const std::bad_alloc&) {
      out_of_memory = true;
    }
  };
  try {
    std::vector<History> histories = simulate(world_size, guarded, options_);
    if (!out_of_memory) return histories;
  } catch (const std::exception&) {
    if (!out_of_memory) throw;  // or else it comes of a call that was only half made
  }
  throw std::bad_alloc();
}

}  // namespace shardcheck
