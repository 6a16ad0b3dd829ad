// When to give up on ranks that neither make calls nor are provably stuck.
#pragma once

#include "frontends/torch/fork_server.h"

namespace shardcheck::torch {

class Patience {
 public:
  explicit Patience(int timeout_seconds) : timeout_(timeout_seconds) {}

  real::Clock::time_point last_progress() const { return last_progress_; }
  void note_progress() { last_progress_ = real::Clock::now(); }
  void note_failure();
  // Asks the server whether the ranks write output or run a compiler, once time would be up.
  bool is_over(ForkServer& server);

 private:
  real::Seconds timeout_;
  real::Clock::time_point last_progress_ = real::Clock::now();
  real::Clock::time_point last_output_ = last_progress_;
  bool has_failure_ = false;
};

}  // namespace shardcheck::torch
