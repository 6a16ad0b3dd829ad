// Ctrl-C, held back for long enough to say where the ranks are.
#pragma once

#include <csignal>

namespace shardcheck::torch {

// While one lives, the first SIGINT only sets a flag. A second ends the program.
class InterruptWatch {
 public:
  InterruptWatch() {
    sigaction(SIGINT, nullptr, &before_);
    struct sigaction ours {};
    ours.sa_handler = [](int /*signal*/) { arrived = 1; };
    ours.sa_flags = static_cast<int>(SA_RESETHAND);
    if (before_.sa_handler != SIG_IGN) sigaction(SIGINT, &ours, nullptr);
  }
  InterruptWatch(const InterruptWatch&) = delete;
  InterruptWatch& operator=(const InterruptWatch&) = delete;
  ~InterruptWatch() { sigaction(SIGINT, &before_, nullptr); }

  static bool has_arrived() { return arrived != 0; }

 private:
  static inline volatile std::sig_atomic_t arrived = 0;
  struct sigaction before_ {};
};

}  // namespace shardcheck::torch
