// Runs scenarios on backends chosen by name, and holds those to the same calls.
#pragma once

#include <functional>
#include <map>
#include <memory>

#include "frontends/scenario/run/rank_order.h"
#include "frontends/scenario/run/run.h"

namespace shardcheck {

class RankPool;
struct CallRecord;

struct BackendOptions {
  std::vector<std::string> names{"sim"};  // of "sim", "mpi" and "nccl", each at most once
  int timeout_seconds = 30;
  std::string rendezvous;
};

struct TaskOptions {
  RunOptions run;  // with several backends, each dumps into a subfolder of its name
  // Gets a folder of trace files for each backend and pass, such as mpi-logic.
  std::optional<std::filesystem::path> trace_dir;
};

class BackendSet {
 public:
  // Throws InputError, or CannotRun if a backend cannot work here. In a job from mpirun, srun or
  // torchrun it returns only on rank 0.
  explicit BackendSet(BackendOptions options);
  ~BackendSet();

  // If so, only the thread that made this may use it.
  bool starts_processes() const { return !pools_.empty(); }

  // Gives `on_result` one result for each backend in turn. A later backend whose logic pass makes
  // other calls than the first one's has a finding. Throws as run_scenario does.
  void run(const Scenario& scenario, const ScenarioText& source, const TaskOptions& options,
           const std::function<void(Result)>& on_result) const;

 private:
  Result run_on(CallRecord& record, const Scenario& scenario, const ScenarioText& source,
                TaskOptions options) const;

  BackendOptions options_;
  std::map<std::string, std::unique_ptr<RankPool>> pools_;
};

}  // namespace shardcheck
