#pragma once

#include <string_view>
#include <vector>

namespace shardcheck {

struct MemoryLimit {
  std::string_view phrase;  // goes before the figure, as in "this machine has"
  double bytes = 0;
  bool counts_addresses = false;  // pages that are never touched count too
};

// Those of the machine, the process's control group and `ulimit`. They are read once.
const std::vector<MemoryLimit>& memory_limits();

}  // namespace shardcheck
