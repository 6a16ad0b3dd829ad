#pragma once

#include <chrono>
#include <cstddef>

#include "tools/cli/console.h"

namespace shardcheck::cli {

// One line that redraws itself and is wiped at the end. Silent unless the console is a terminal.
class ProgressBar {
 public:
  ProgressBar(Console& console, std::size_t total);
  ~ProgressBar();
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;

  void show(std::size_t done, std::size_t failed);

 private:
  Console& console_;
  std::size_t total_;
  std::chrono::steady_clock::time_point next_draw_;
};

}  // namespace shardcheck::cli
