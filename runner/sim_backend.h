#pragma once

#include "engine/program.h"
#include "runner/backend.h"
#include "sim/simulator.h"

namespace shardcheck {

// Simulated ranks that share `device`, which must keep its tensors in host memory.
class SimBackend final : public Backend {
 public:
  SimBackend(Device& device, const SimOptions& options) : device_(device), options_(options) {}

  std::string name() const override { return "sim"; }

  std::vector<History> launch(const LaunchPlan& plan, FaultSet& faults,
                              SnapshotSink& sink) override {
    return simulate(
        plan.placement.mesh().world_size(),
        [&](Comm& comm) { run_rank(plan, faults, comm, device_, sink); }, options_);
  }

  std::vector<History> launch(const Program& program) override {
    return simulate(
        program.world_size, [&](Comm& comm) { run_program(program, comm, device_); }, options_);
  }

 private:
  Device& device_;
  SimOptions options_;
};

}  // namespace shardcheck
