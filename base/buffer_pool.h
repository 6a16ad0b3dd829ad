// Memory for host tensors. Each thread keeps some of the blocks that it frees, and hands out the
// latest first, which is likely to be in the cache still.
#pragma once

#include <cstddef>

namespace shardcheck {

void* take_block(std::size_t bytes);
// On any thread, with the size that it was taken with.
void return_block(void* block, std::size_t bytes) noexcept;

template <class T>
struct PoolAllocator {
  using value_type = T;

  PoolAllocator() = default;
  template <class Other>
  explicit PoolAllocator(const PoolAllocator<Other>& /*other*/) {}

  T* allocate(std::size_t count) { return static_cast<T*>(take_block(count * sizeof(T))); }
  void deallocate(T* block, std::size_t count) { return_block(block, count * sizeof(T)); }
  bool operator==(const PoolAllocator&) const = default;
};

}  // namespace shardcheck
