#include "real/gpu_sharing.h"

#include <fmt/core.h>

namespace shardcheck::real {

GpuPlan plan_gpu_use(const RankAssignment& assignment, int gpus, int nccl_version) {
  constexpr int kFirstWithSharing = 23003;
  GpuPlan plan{.gpu = assignment.local_rank % gpus};
  plan.note = fmt::format("NCCL {}.{}.{}; ", nccl_version / 10000, nccl_version / 100 % 100,
                          nccl_version % 100);
  if (assignment.local_size == assignment.size) plan.defaults["NCCL_SOCKET_IFNAME"] = "lo";
  if (assignment.local_size <= gpus) {
    plan.note += "each rank has a GPU of its own";
    return plan;
  }

  plan.note +=
      fmt::format("{} ranks share {} GPU{}", assignment.local_size, gpus, gpus > 1 ? "s" : "");
  plan.required["NCCL_NVLS_ENABLE"] = "0";
  if (nccl_version >= kFirstWithSharing) {
    plan.required["NCCL_MULTI_RANK_GPU_ENABLE"] = "1";
    plan.defaults["NCCL_MAX_CTAS"] = "2";  // NCCL hangs if the ranks' channels exhaust the GPU
    plan.note += " through NCCL_MULTI_RANK_GPU_ENABLE, which NCCL calls experimental";
    return plan;
  }
  // NCCL refuses two ranks on one GPU only if they are also on one host.
  plan.required.insert({{"NCCL_HOSTID", fmt::format("shardcheck-rank-{}", assignment.rank)},
                        {"NCCL_NET", "Socket"},
                        {"NCCL_IB_DISABLE", "1"},
                        {"NCCL_P2P_DISABLE", "1"},
                        {"NCCL_SHM_DISABLE", "1"},
                        {"NCCL_MNNVL_ENABLE", "0"}});
  plan.note += ", each posing as a host through NCCL_HOSTID, so all traffic goes over sockets";
  return plan;
}

}  // namespace shardcheck::real
