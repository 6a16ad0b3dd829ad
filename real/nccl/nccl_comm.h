// The NCCL Comm. Communicators are non-blocking, so that no wait is ever inside NCCL and each can
// be aborted. Each has a stream, which follows the device's at a call's start; the host follows it
// at the call's wait.
#pragma once

#include <deque>
#include <map>

#include "real/cuda/cuda_device.h"
#include "real/nccl/nccl_calls.h"
#include "real/watched_comm.h"

namespace shardcheck::real {

class NcclComm final : public WatchedComm {
 public:
  // Returns when every rank has joined. Throws NetworkError.
  NcclComm(GlobalRank own, int world_size, const ncclUniqueId& id, CudaDevice& device,
           RankLink& link);

  void release(bool all_finished) override;

 private:
  struct Communicator {
    Group group;
    Stream stream = make_stream();
    ncclComm_t handle = nullptr;  // after a split, one of NCCL's threads sets it
  };
  struct Operation {
    std::vector<Request> requests;  // with the scratch buffers that stand in for the caller's
    std::vector<StreamPoint> ends;
  };

  bool create(const GroupSplit& split) override;
  bool submit(Work work, std::span<const Request> requests) override;
  void advance() override;
  bool is_running(Work work) const override { return running_.contains(work.id); }
  void copy(const Tensor& source, const Tensor& target) override { device_.copy(source, target); }

  const Communicator& communicator_for(const Request& request) const;
  Request staged(Request request);
  void enqueue_together(std::span<const Request> requests) const;
  bool all_settled() const;

  CudaDevice& device_;
  std::deque<Communicator> communicators_;  // the world's first
  std::map<std::int64_t, Operation> running_;
};

}  // namespace shardcheck::real
