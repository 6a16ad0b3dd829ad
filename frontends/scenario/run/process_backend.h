// The mpi and nccl backends: each rank is a process. See docs/backends.md.
#pragma once

#include <optional>

#include "frontends/scenario/run/backend.h"
#include "frontends/scenario/run/rank_order.h"
#include "real/worker_group.h"

namespace shardcheck {

// Keeps rank processes from one launch and scenario to the next. Use it on one thread.
class RankPool {
 public:
  // Under mpirun, srun or torchrun this joins their job, and returns only on its rank 0.
  // `rendezvous` is HOST:PORT, or empty. Throws CannotRun if the backend cannot work here.
  RankPool(real::Library library, const std::string& rendezvous);

  real::Library library() const { return program_.library; }
  // Of at least `size` ranks, all in working order. Throws CannotRun.
  real::WorkerGroup& workers(int size);

 private:
  real::RankProgram program_;
  std::optional<real::OuterJob> job_;
  std::optional<real::WorkerGroup> workers_;
};

// Runs one scenario.
class ProcessBackend final : public Backend {
 public:
  // The watchdog ends a launch in which no rank has made progress for `timeout`.
  ProcessBackend(RankPool& pool, ScenarioText scenario, real::Seconds timeout)
      : pool_(pool), scenario_(std::move(scenario)), timeout_(timeout) {}

  std::string name() const override { return std::string(name_of(pool_.library())); }
  std::vector<History> launch(const LaunchPlan& plan, FaultSet& faults,
                              SnapshotSink& sink) override;
  std::vector<History> launch(const Program& program) override;
  bool lost_a_rank() const override { return lost_a_rank_; }

  // What the ranks ran on, and what the watchdog did.
  const std::vector<std::string>& notes() const { return notes_; }

 private:
  std::vector<History> watch(int world_size, const LaunchPlan* plan,
                             std::function<void(GlobalRank, std::string_view)> on_report);
  void note(const std::string& text);

  RankPool& pool_;
  ScenarioText scenario_;
  real::Seconds timeout_;
  bool lost_a_rank_ = false;
  std::vector<std::string> notes_;
};

}  // namespace shardcheck
