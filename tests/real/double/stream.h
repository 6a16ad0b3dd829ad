// A test double of the CUDA runtime, cuBLAS and NCCL, on host memory. It is as late as their
// documentation allows: work on a stream runs only when the host asks after it, so a missing wait
// gives wrong values. It cannot show that the real libraries behave as it does.
#pragma once

#include <deque>
#include <functional>

// What the CUDA headers leave opaque.
struct CUstream_st {
  // A task returns false while it cannot finish, and is then called again later.
  std::deque<std::function<bool()>> tasks;
  bool running = false;

  void advance() {
    if (running) return;
    running = true;
    while (!tasks.empty() && tasks.front()()) tasks.pop_front();
    running = false;
  }
  void add(const std::function<void()>& work) {
    tasks.emplace_back([work] {
      work();
      return true;
    });
  }
};

namespace gpu_double {

// The environment sets the number of GPUs and NCCL's version.
int setting(const char* name, int otherwise);
int current_gpu();
// Of the streams that NCCL has been given.
void advance_network();

}  // namespace gpu_double
