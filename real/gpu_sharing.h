// The environment under which NCCL accepts the workers, above all if they outnumber the GPUs.
#pragma once

#include <map>
#include <string>

#include "real/protocol.h"

namespace shardcheck::real {

struct GpuPlan {
  int gpu = 0;
  std::map<std::string, std::string> required;  // environment variables
  std::map<std::string, std::string> defaults;  // those that the user's own values override
  std::string note;
};

// `nccl_version` is as ncclGetVersion gives it, and `gpus` is how many this process sees.
GpuPlan plan_gpu_use(const RankAssignment& assignment, int gpus, int nccl_version);

}  // namespace shardcheck::real
