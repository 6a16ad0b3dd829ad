#pragma once

#include <chrono>
#include <cstddef>
#include <string_view>

#include "cli/console.h"

namespace shardcheck::cli {

// One line that redraws itself and is wiped at the end. Silent unless the console is a terminal.
class ProgressBar {
 public:
  // Of one long task, or a few. It stays hidden if they turn out to be quick.
  explicit ProgressBar(Console& console);
  // Of `total` items.
  ProgressBar(Console& console, std::size_t total);
  ~ProgressBar() { wipe(); }
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;

  void show(std::size_t done, std::size_t failed);
  void show_share(double share, std::string_view caption);
  // Makes room for other output.
  void wipe();

 private:
  Console& console_;
  std::size_t total_ = 0;
  std::chrono::steady_clock::time_point next_draw_;
  bool drawn_ = false;
};

}  // namespace shardcheck::cli
