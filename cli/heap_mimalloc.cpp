// Part of a program only if mimalloc is installed, which then serves all its allocations.
#include <mimalloc.h>

#include <algorithm>
#include <new>

#include "base/machine.h"
#include "cli/heap.h"

namespace {

// Every microbatch frees large buffers that the next one needs again. Giving their pages back
// at once, and faulting them in 4 KiB at a time, would take a third of a wide model's run.
[[gnu::constructor]] void keep_pages() {
  constexpr long kMilliseconds = 1000;
#if MI_MALLOC_VERSION < 212
  mi_option_set(mi_option_decommit_delay, kMilliseconds);
#else
  mi_option_set(mi_option_purge_delay, kMilliseconds);
#endif
  mi_option_set(mi_option_large_os_pages, 1);
}

}  // namespace

// Only a reserved range keeps its pages. What does not fit there is allocated as before.
void shardcheck::cli::keep_freed_memory() {
  const std::vector<MemoryLimit>& limits = memory_limits();
  if (limits.empty() || std::ranges::any_of(limits, &MemoryLimit::counts_addresses)) return;
  const double bytes = std::ranges::min(limits, {}, &MemoryLimit::bytes).bytes / 4;
  mi_reserve_os_memory(static_cast<std::size_t>(bytes), /*commit=*/true, /*allow_large=*/true);
}

// mimalloc's own would abort when memory runs out.
void* operator new(std::size_t size) {
  if (void* memory = mi_malloc(size)) return memory;
  throw std::bad_alloc();
}

void* operator new[](std::size_t size) { return operator new(size); }
