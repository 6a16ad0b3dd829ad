#include "base/ordered_pool.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <map>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

namespace shardcheck {
namespace {

class OrderedPool {
 public:
  OrderedPool(std::size_t count, const std::function<Report(std::size_t)>& work)
      : count_(count), work_(work) {}

  void serve() {
    try {
      for (std::size_t index = next_work_++; index < count_; index = next_work_++) {
        deliver(index, work_(index));
      }
    } catch (...) {
      const std::lock_guard lock(mutex_);
      next_work_ = count_;
      if (!failure_) failure_ = std::current_exception();
    }
  }
  void rethrow_failure() const {
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  void deliver(std::size_t index, Report report) {
    const std::lock_guard lock(mutex_);
    ready_.emplace(index, std::move(report));
    while (const auto due = ready_.extract(next_report_)) {
      due.mapped()();
      ++next_report_;
    }
  }

  std::size_t count_;
  const std::function<Report(std::size_t)>& work_;
  std::atomic<std::size_t> next_work_ = 0;
  std::mutex mutex_;
  std::size_t next_report_ = 0;
  std::map<std::size_t, Report> ready_;
  std::exception_ptr failure_;
};

}  // namespace

int usable_cores() {
#ifdef __linux__
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
#endif
  return std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
}

void run_in_order(std::size_t count, int threads, const std::function<Report(std::size_t)>& work) {
  OrderedPool pool(count, work);
  std::vector<std::thread> helpers;
  try {
    while (helpers.size() + 1 < std::min<std::size_t>(count, threads)) {
      helpers.emplace_back([&pool] { pool.serve(); });
    }
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch)
    // The threads that did start share the work.
  }
  pool.serve();
  for (std::thread& helper : helpers) helper.join();
  pool.rethrow_failure();
}

}  // namespace shardcheck
