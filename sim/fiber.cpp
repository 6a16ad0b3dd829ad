// This uses Boost's bare context switch, because boost::context::fiber switches at moments of its
// own that AddressSanitizer could not be told of.
#include "sim/fiber.h"

#include <cxxabi.h>
#include <fmt/core.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "base/errors.h"

// These are null unless the program is linked with AddressSanitizer.
// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" {
[[gnu::weak]] void __sanitizer_start_switch_fiber(void**, const void*, std::size_t);
[[gnu::weak]] void __sanitizer_finish_switch_fiber(void*, const void**, std::size_t*);
[[gnu::weak]] void __asan_handle_no_return();
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

namespace shardcheck {
namespace {

namespace context = boost::context::detail;

constexpr std::size_t kLeastGuard = 16 << 10;
// Each guard costs two of the 65,530 mappings that Linux allows a process by default.
constexpr int kMostGuards = 2048;

void announce_switch(void** fake_stack, const void* bottom, std::size_t size) {
  if (__sanitizer_start_switch_fiber) __sanitizer_start_switch_fiber(fake_stack, bottom, size);
}

void confirm_switch(void* fake_stack, const void** old_bottom, std::size_t* old_size) {
  if (__sanitizer_finish_switch_fiber) {
    __sanitizer_finish_switch_fiber(fake_stack, old_bottom, old_size);
  }
}

}  // namespace

FiberStacks::FiberStacks(int count, std::size_t bytes_each)
    : guard_(std::max<std::size_t>(kLeastGuard, getpagesize())),
      stride_(guard_ + (bytes_each - kLeastGuard + guard_ - 1) / guard_ * guard_),
      size_(stride_ * static_cast<std::size_t>(count)) {
  void* memory = mmap(nullptr, size_, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) {
    throw CannotRun(fmt::format(
        "the stacks of {} ranks need {} MiB of address space; raise `ulimit -v` or use fewer ranks",
        count, size_ >> 20U));
  }
  memory_ = static_cast<std::byte*>(memory);
#ifdef MADV_NOHUGEPAGE
  madvise(memory_, size_, MADV_NOHUGEPAGE);  // a huge page would make whole stacks resident
#endif
  for (int index = 0; index < count && index < kMostGuards; ++index) {
    mprotect(memory_ + stride_ * index, guard_, PROT_NONE);
  }
}

FiberStacks::~FiberStacks() { munmap(memory_, size_); }

std::span<std::byte> FiberStacks::stack(int index) const {
  return {memory_ + stride_ * index + guard_, stride_ - guard_};
}

Fiber::Fiber(std::span<std::byte> stack, std::function<void()> body)
    : stack_(stack),
      body_(std::move(body)),
      other_side_(context::make_fcontext(stack.data() + stack.size(), stack.size(), enter)) {}

void Fiber::resume() {
  swap_exception_state();
  void* fake_stack = nullptr;
  announce_switch(&fake_stack, stack_.data(), stack_.size());
  other_side_ = context::jump_fcontext(other_side_, this).fctx;
  confirm_switch(fake_stack, nullptr, nullptr);
  swap_exception_state();
}

void Fiber::suspend() {
  void* fake_stack = nullptr;
  announce_switch(&fake_stack, resumer_stack_, resumer_stack_size_);
  other_side_ = context::jump_fcontext(other_side_, nullptr).fctx;
  confirm_switch(fake_stack, &resumer_stack_, &resumer_stack_size_);
}

void Fiber::enter(context::transfer_t from) noexcept {
  auto* fiber = static_cast<Fiber*>(from.data);
  confirm_switch(nullptr, &fiber->resumer_stack_, &fiber->resumer_stack_size_);
  fiber->other_side_ = from.fctx;
  fiber->body_();
  // This frame never returns, so its poison would stay on memory that is mapped again later.
  if (__asan_handle_no_return) __asan_handle_no_return();
  announce_switch(nullptr, fiber->resumer_stack_, fiber->resumer_stack_size_);
  context::jump_fcontext(fiber->other_side_, nullptr);
}

void Fiber::swap_exception_state() {
  void* of_thread = abi::__cxa_get_globals();
  const ExceptionState incoming = exceptions_;
  std::memcpy(static_cast<void*>(&exceptions_), of_thread, sizeof exceptions_);
  std::memcpy(of_thread, &incoming, sizeof incoming);
}

}  // namespace shardcheck
