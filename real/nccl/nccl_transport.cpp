#include <fmt/core.h>

#include <cstdlib>

#include "base/errors.h"
#include "real/gpu_sharing.h"
#include "real/nccl/nccl_comm.h"
#include "real/transport.h"

namespace shardcheck::real {
namespace {

int nccl_version() {
  constexpr int kOldest = 22200;  // the first that can abort several communicators as a group
  int version = 0;
  check_nccl(ncclGetVersion(&version), "ncclGetVersion");
  if (version >= kOldest) return version;
  throw CannotRun(fmt::format("NCCL has version code {}; install 2.22 or later", version));
}

// NCCL reads each variable once, and none before its first real call.
GpuPlan prepare_environment(const RankAssignment& assignment) {
  // Loading a kernel on first use waits for running ones, and NCCL's may be waiting for this rank.
  // CUDA reads this when it starts, which counting the GPUs makes it do.
  setenv("CUDA_MODULE_LOADING", "EAGER", /*overwrite=*/0);
  GpuPlan plan = plan_gpu_use(assignment, count_gpus(), nccl_version());
  for (const auto& [name, value] : plan.defaults) setenv(name.c_str(), value.c_str(), 0);
  for (const auto& [name, value] : plan.required) setenv(name.c_str(), value.c_str(), 1);
  return plan;
}

class NcclTransport final : public Transport {
 public:
  explicit NcclTransport(const RankAssignment& assignment)
      : rank_{assignment.rank}, plan_(prepare_environment(assignment)), device_(plan_.gpu) {}

  Device& device() override { return device_; }
  std::string describe() const override { return plan_.note; }

  std::string make_ticket() override {
    ncclUniqueId id{};
    check_nccl(ncclGetUniqueId(&id), "ncclGetUniqueId");
    return {id.internal, sizeof id.internal};
  }

  std::unique_ptr<WatchedComm> open(int world_size, const std::string& ticket,
                                    RankLink& link) override {
    ncclUniqueId id{};
    ticket.copy(id.internal, sizeof id.internal);
    return std::make_unique<NcclComm>(rank_, world_size, id, device_, link);
  }

 private:
  GlobalRank rank_;
  GpuPlan plan_;
  CudaDevice device_;
};

}  // namespace

void check_machine() {
  count_gpus();
  nccl_version();
}

std::unique_ptr<Transport> make_transport(const RankAssignment& assignment) {
  return std::make_unique<NcclTransport>(assignment);
}

}  // namespace shardcheck::real
