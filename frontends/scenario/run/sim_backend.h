#pragma once

#include "frontends/scenario/run/backend.h"
#include "sim/simulator.h"

namespace shardcheck {

// Simulated ranks that share `device`, which must keep its tensors in host memory.
class SimBackend final : public Backend {
 public:
  // Enough for the engine and for the comparison, which runs on the last rank to end a step.
#if defined(__OPTIMIZE__) && !defined(__SANITIZE_ADDRESS__)
  static constexpr std::size_t kStackBytes = 96 << 10;
#else
  static constexpr std::size_t kStackBytes = SimOptions().stack_bytes;
#endif

  SimBackend(Device& device, const SimOptions& options)
      : device_(device), options_{options.workers, options.os_threads, kStackBytes} {}

  std::string name() const override { return "sim"; }
  std::vector<History> launch(const LaunchPlan& plan, FaultSet& faults,
                              SnapshotSink& sink) override;
  std::vector<History> launch(const Program& program) override;

 private:
  std::vector<History> run_ranks(int world_size, const std::function<void(Comm&)>& rank_main) const;

  Device& device_;
  SimOptions options_;
};

}  // namespace shardcheck
