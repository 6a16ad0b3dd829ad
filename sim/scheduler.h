// Runs ranks, as fibers on a few threads or as a thread each, and sees when none can run.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <optional>
#include <vector>

#include "sim/fiber.h"
#include "sim/simulator.h"

namespace shardcheck {

class Scheduler {
 public:
  Scheduler(int ranks, const SimOptions& options);

  // Returns when `body`, which must not throw, has returned on every rank.
  void run(const std::function<void(int rank)>& body);
  // Suspends the calling rank until it is woken, or until no rank is left to wake it.
  void park(int rank);
  // Once for each park, from a running rank. It may come just before the park.
  void wake(int rank);

 private:
  // A thread, and those of its ranks that can run.
  struct Worker {
    std::vector<int> ranks;
    std::deque<int> ready;
    std::condition_variable changed;
  };

  Worker& worker_of(int rank) { return workers_[rank / block_ % workers_.size()]; }
  // Empty once no rank anywhere can run.
  std::optional<int> next_ready(Worker& worker);
  void end_turn();
  void halt();
  void run_fibers(Worker& worker);

  bool os_threads_;
  std::vector<Worker> workers_;
  int block_;  // consecutive ranks that share a worker
  std::optional<FiberStacks> stacks_;
  std::vector<std::optional<Fiber>> fibers_;
  std::vector<char> live_;  // by rank: its fiber has begun and not ended

  std::mutex mutex_;
  int runnable_;  // ready or running
  bool halted_ = false;
};

}  // namespace shardcheck
