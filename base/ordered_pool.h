// Work in parallel, reports in order.
#pragma once

#include <cstddef>
#include <functional>

namespace shardcheck {

// The cores that this process may use.
int usable_cores();

using Report = std::function<void()>;

// Calls `work` for each index below `count` on up to `threads` threads, the caller's among them.
// The reports that it returns are called one at a time, in order of index. The first exception
// stops new work and is thrown again here.
void run_in_order(std::size_t count, int threads, const std::function<Report(std::size_t)>& work);

}  // namespace shardcheck
