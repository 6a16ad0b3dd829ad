#include "base/buffer_pool.h"

#include <algorithm>
#include <array>
#include <bit>
#include <new>
#include <utility>

namespace shardcheck {
namespace {

constexpr std::size_t kSmallest = 32;
// AddressSanitizer could not see a tensor being overrun, or used once freed.
#ifdef __SANITIZE_ADDRESS__
constexpr std::size_t kLargest = 1;
#else
constexpr std::size_t kLargest = 64 << 10;
#endif
constexpr std::size_t kKeptOfEachSize = 256 << 10;  // bytes

struct FreeBlock {
  FreeBlock* next;
};

struct Shelf {
  FreeBlock* top = nullptr;
  std::size_t bytes = 0;
};

// Blocks come in powers of two.
class Pool {
 public:
  ~Pool() {
    for (Shelf& shelf : shelves_) {
      while (shelf.top != nullptr) ::operator delete(std::exchange(shelf.top, shelf.top->next));
      shelf.bytes = kKeptOfEachSize;  // a static tensor may yet be freed, and must not be kept
    }
  }

  void* take(std::size_t size) {
    Shelf& shelf = shelves_[std::countr_zero(size)];
    if (shelf.top == nullptr) return ::operator new(size);
    shelf.bytes -= size;
    return std::exchange(shelf.top, shelf.top->next);
  }

  void keep(void* block, std::size_t size) {
    Shelf& shelf = shelves_[std::countr_zero(size)];
    if (shelf.bytes >= kKeptOfEachSize) return ::operator delete(block);
    shelf.bytes += size;
    shelf.top = new (block) FreeBlock{shelf.top};
  }

 private:
  std::array<Shelf, std::bit_width(kLargest)> shelves_;
};

thread_local Pool pool;

std::size_t block_size(std::size_t bytes) { return std::bit_ceil(std::max(bytes, kSmallest)); }

}  // namespace

void* take_block(std::size_t bytes) {
  const std::size_t size = block_size(bytes);
  return size > kLargest ? ::operator new(bytes) : pool.take(size);
}

void return_block(void* block, std::size_t bytes) noexcept {
  const std::size_t size = block_size(bytes);
  size > kLargest ? ::operator delete(block) : pool.keep(block, size);
}

}  // namespace shardcheck
