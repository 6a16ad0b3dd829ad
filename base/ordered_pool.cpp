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

int usable_cores() {
#ifdef __linux__
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
#endif
  return std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
}

void run_in_order(std::size_t count, int threads, const std::function<Report(std::size_t)>& work) {
  std::atomic<std::size_t> next_work = 0;
  std::mutex mutex;  // guards the next three
  std::map<std::size_t, Report> ready;
  std::size_t next_report = 0;
  std::exception_ptr failure;
  const auto serve = [&] {
    try {
      for (std::size_t index = next_work++; index < count; index = next_work++) {
        Report report = work(index);
        const std::lock_guard lock(mutex);
        ready.emplace(index, std::move(report));
        for (; const auto due = ready.extract(next_report); ++next_report) due.mapped()();
      }
    } catch (...) {
      const std::lock_guard lock(mutex);
      next_work = count;
      if (!failure) failure = std::current_exception();
    }
  };

  std::vector<std::thread> helpers;
  try {
    while (helpers.size() + 1 < std::min<std::size_t>(count, threads)) helpers.emplace_back(serve);
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch)
    // The threads that did start share the work.
  }
  serve();
  for (std::thread& helper : helpers) helper.join();
  if (failure) std::rethrow_exception(failure);
}

}  // namespace shardcheck
