#include "sim/scheduler.h"

#include <fmt/core.h>

#include <algorithm>
#include <system_error>
#include <thread>

#include "base/errors.h"
#include "base/ordered_pool.h"
#include "sim/brief_lock.h"

namespace shardcheck {
namespace {

// ThreadSanitizer cannot follow a switch of stacks.
#ifdef __SANITIZE_THREAD__
constexpr bool kFibersWork = false;
#else
constexpr bool kFibersWork = true;
#endif

int count_workers(int ranks, int wanted) {
  return std::clamp(wanted > 0 ? wanted : usable_cores(), 1, ranks);
}

// Neighbours talk most, so they share a worker; blocks stay small so that every worker has a part
// of each pipeline stage.
int block_size(int ranks, std::size_t workers) {
  return std::clamp(ranks / static_cast<int>(workers) / 2, 1, 8);
}

}  // namespace

Scheduler::Scheduler(int ranks, const SimOptions& options)
    : os_threads_(options.os_threads || !kFibersWork),
      workers_(os_threads_ ? ranks : count_workers(ranks, options.workers)),
      block_(block_size(ranks, workers_.size())),
      fibers_(os_threads_ ? 0 : ranks),
      live_(fibers_.size()),
      runnable_(ranks) {
  if (!os_threads_) stacks_.emplace(ranks, options.stack_bytes);
  for (int rank = 0; rank < ranks; ++rank) {
    worker_of(rank).ranks.push_back(rank);
    worker_of(rank).ready.push_back(rank);
  }
}

void Scheduler::run(const std::function<void(int)>& body) {
  // Made here, since a worker thread has nobody to tell if memory runs out.
  for (int rank = 0; rank < std::ssize(fibers_); ++rank) {
    fibers_[rank].emplace(stacks_->stack(rank), [this, &body, rank] {
      live_[rank] = 1;
      body(rank);
      live_[rank] = 0;
    });
  }
  const auto work = [&](Worker& worker) {
    if (!os_threads_) return run_fibers(worker);
    if (!next_ready(worker)) return;
    body(worker.ranks.front());
    end_turn();
  };
  std::vector<std::jthread> threads;
  threads.reserve(workers_.size());
  {
    // No rank starts until every thread exists, so a failure here leaves nothing to unwind.
    const std::lock_guard lock(mutex_);
    try {
      for (std::size_t i = 1; i < workers_.size(); ++i) {
        threads.emplace_back(work, std::ref(workers_[i]));
      }
    } catch (const std::system_error& error) {
      halt();
      throw CannotRun(fmt::format("could start only {} of {} threads ({}); use fewer",
                                  threads.size() + 1, workers_.size(), error.what()));
    }
  }
  work(workers_.front());
}

void Scheduler::run_fibers(Worker& worker) {
  while (const std::optional<int> rank = next_ready(worker)) {
    fibers_[*rank]->resume();
    end_turn();
  }
  for (const int rank : worker.ranks) {
    while (live_[rank] != 0) fibers_[rank]->resume();
  }
}

void Scheduler::park(int rank) {
  if (!os_threads_) return fibers_[rank]->suspend();
  end_turn();
  next_ready(worker_of(rank));
}

void Scheduler::wake(int rank) {
  Worker& worker = worker_of(rank);
  const auto lock = lock_briefly(mutex_);
  ++runnable_;
  // Ranks that have just met go next, while their memory is still in the cache.
  worker.ready.push_front(rank);
  if (worker.ready.size() == 1) worker.changed.notify_one();
}

std::optional<int> Scheduler::next_ready(Worker& worker) {
  auto lock = lock_briefly(mutex_);
  worker.changed.wait(lock, [&] { return halted_ || !worker.ready.empty(); });
  if (halted_) return std::nullopt;
  const int rank = worker.ready.front();
  worker.ready.pop_front();
  return rank;
}

void Scheduler::end_turn() {
  const auto lock = lock_briefly(mutex_);
  if (--runnable_ == 0) halt();
}

// The caller holds the mutex.
void Scheduler::halt() {
  halted_ = true;
  for (Worker& worker : workers_) worker.changed.notify_one();
}

}  // namespace shardcheck
