#include "base/machine.h"

#include <sys/resource.h>
#include <sys/sysinfo.h>

#include <filesystem>
#include <fstream>
#include <string>

namespace shardcheck {
namespace {

// A container's limit may be set on its own control group or on any above it.
void add_group_limits(std::vector<MemoryLimit>& limits) {
  const auto add = [&limits](const std::filesystem::path& file) {
    double bytes = 0;
    if (std::ifstream(file) >> bytes) limits.push_back({"this container allows", bytes});
  };
  const std::filesystem::path root = "/sys/fs/cgroup";
  add(root / "memory.max");
  add(root / "memory/memory.limit_in_bytes");  // where version 1 has it
  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    if (!line.starts_with("0::/")) continue;
    std::filesystem::path group = root;
    for (const auto& name : std::filesystem::path(line.substr(4)))
      add((group /= name) / "memory.max");
  }
}

std::vector<MemoryLimit> read_limits() {
  std::vector<MemoryLimit> limits;
  struct rlimit allowed {};
  if (getrlimit(RLIMIT_AS, &allowed) == 0 && allowed.rlim_cur != RLIM_INFINITY) {
    limits.push_back({"`ulimit -v` allows", static_cast<double>(allowed.rlim_cur), true});
  }
  if (getrlimit(RLIMIT_DATA, &allowed) == 0 && allowed.rlim_cur != RLIM_INFINITY) {
    limits.push_back({"`ulimit -d` allows", static_cast<double>(allowed.rlim_cur), true});
  }
  struct sysinfo machine {};
  if (sysinfo(&machine) == 0) {
    const auto units = static_cast<double>(machine.totalram + machine.totalswap);
    limits.push_back({"this machine has", units * machine.mem_unit});
  }
  add_group_limits(limits);
  return limits;
}

}  // namespace

const std::vector<MemoryLimit>& memory_limits() {
  static const std::vector<MemoryLimit> limits = read_limits();
  return limits;
}

}  // namespace shardcheck
