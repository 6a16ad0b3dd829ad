// User-space threads over Boost.Context.
#pragma once

#include <boost/context/detail/fcontext.hpp>
#include <cstddef>
#include <functional>
#include <span>

namespace shardcheck {

// The stacks of all fibers, in one mapping. A page costs memory only once it is touched.
class FiberStacks {
 public:
  // Throws CannotRun if the address space is not to be had.
  FiberStacks(int count, std::size_t bytes_each);
  FiberStacks(const FiberStacks&) = delete;
  FiberStacks& operator=(const FiberStacks&) = delete;
  ~FiberStacks();

  std::span<std::byte> stack(int index) const;

 private:
  std::size_t guard_;
  std::size_t stride_;
  std::size_t size_;
  std::byte* memory_ = nullptr;
};

// A fiber must always be resumed by the same thread, and be run to its end.
class Fiber {
 public:
  // `body` must not throw.
  Fiber(std::span<std::byte> stack, std::function<void()> body);
  Fiber(const Fiber&) = delete;
  Fiber& operator=(const Fiber&) = delete;

  // Runs the body until it suspends or ends.
  void resume();
  // From inside the body: returns from resume().
  void suspend();

 private:
  // The C++ runtime's record of exceptions in flight and being handled, as the Itanium ABI lays it
  // out. There is one for each thread, but each fiber needs its own.
  struct ExceptionState {
    void* caught = nullptr;
    unsigned int uncaught = 0;
  };

  static void enter(boost::context::detail::transfer_t from) noexcept;
  void swap_exception_state();

  std::span<std::byte> stack_;
  std::function<void()> body_;
  boost::context::detail::fcontext_t other_side_;  // the fiber's context, or its resumer's
  ExceptionState exceptions_;
  const void* resumer_stack_ = nullptr;
  std::size_t resumer_stack_size_ = 0;
};

}  // namespace shardcheck
