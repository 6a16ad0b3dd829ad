#include "frontends/scenario/run/process_backend.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/errors.h"
#include "check/calls/reopen.h"
#include "real/watchdog.h"

namespace shardcheck {

RankPool::RankPool(real::Library library, const std::string& rendezvous)
    : program_{library}, job_(real::find_outer_job(library, rendezvous)) {
  if (!job_ && !rendezvous.empty()) {
    throw InputError("--rendezvous is for a job of several ranks from mpirun, srun or torchrun");
  }
  program_ = real::find_rank_program(library);
  if (!job_) return;
  if (job_->rank != 0) real::follow(*job_, program_);
  if (job_->rendezvous.is_open_to_all()) {
    fmt::print(stderr,
               "shardcheck: warning: anyone who can reach {} can join this job; give {} the same "
               "random text on every machine\n",
               job_->rendezvous.address, real::kSecretName);
  }
  workers_.emplace(program_, *job_);
}

real::WorkerGroup& RankPool::workers(int size) {
  constexpr int kMostLocalRanks = 64;
  if (workers_ && workers_->intact() && workers_->size() >= size) return *workers_;
  if (job_ && job_->size < size) {
    throw CannotRun(fmt::format("the scenario has {} ranks, but {} started {}; start {}", size,
                                job_->launcher, job_->size, size));
  }
  if (job_) {
    throw CannotRun(
        fmt::format("an earlier run cost the job a rank; start {} again", job_->launcher));
  }
  if (size > kMostLocalRanks) {
    throw CannotRun(fmt::format(
        "{} ranks are more than the {} that shardcheck starts by itself; start them with mpirun, "
        "srun or torchrun, or use --backend sim",
        size, kMostLocalRanks));
  }
  return workers_.emplace(program_, size);
}

std::vector<History> ProcessBackend::launch(const LaunchPlan& plan, FaultSet& faults,
                                            SnapshotSink& sink) {
  return watch(
      plan.placement.mesh().world_size(), &plan,
      [&](GlobalRank rank, std::string_view report) { replay_report(rank, report, faults, sink); });
}

std::vector<History> ProcessBackend::launch(const Program& program) {
  return watch(program.world_size, nullptr, [](GlobalRank /*rank*/, std::string_view /*none*/) {});
}

std::vector<History> ProcessBackend::watch(
    int world_size, const LaunchPlan* plan,
    std::function<void(GlobalRank, std::string_view)> on_report) {
  real::WorkerGroup& workers = pool_.workers(world_size);
  note(workers.note());
  real::LaunchOutcome outcome =
      real::watch_launch(workers, {world_size, write_order(scenario_, plan), timeout_,
                                   std::move(on_report), reopen_unmatched_calls});
  lost_a_rank_ |= outcome.lost_a_rank;
  if (!outcome.network_error.empty()) note(outcome.network_error);
  if (outcome.timed_out) {
    note(fmt::format("the watchdog stopped the ranks after {} s without progress",
                     timeout_.count()));
  }
  return std::move(outcome.histories);
}

void ProcessBackend::note(const std::string& text) {
  if (std::find(notes_.begin(), notes_.end(), text) == notes_.end()) notes_.push_back(text);
}

}  // namespace shardcheck
