// The NCCL Comm. Communicators are non-blocking, so that no wait is ever inside NCCL and each can
// be aborted. Each has a stream, which follows the device's at a call's start; the host follows it
// at the call's wait.
#include <fmt/core.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <deque>
#include <map>
#include <set>

#include "base/errors.h"
#include "real/cuda/cuda_device.h"
#include "real/gpu_sharing.h"
#include "real/nccl/nccl_calls.h"
#include "real/transport.h"

namespace shardcheck::real {
namespace {

ncclConfig_t non_blocking() {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  return config;
}

// Whether NCCL has finished the host's part of the communicator's last call. Until then it may not
// be used, and the call is not on its stream. Throws if it has met an error, then or later.
bool is_settled(ncclComm_t comm) {
  ncclResult_t state = ncclSuccess;
  check_nccl(ncclCommGetAsyncError(comm, &state), "ncclCommGetAsyncError");
  return check_nccl(state, "a call on a communicator");
}

ncclComm_t current(const ncclComm_t& handle) {
  return std::atomic_ref(const_cast<ncclComm_t&>(handle)).load(std::memory_order_acquire);
}

class NcclComm final : public WatchedComm {
 public:
  // Returns when every rank has joined. Throws NetworkError.
  NcclComm(GlobalRank own, int world_size, const ncclUniqueId& id, CudaDevice& device,
           RankLink& link)
      : WatchedComm(own, world_size, link), device_(device) {
    ncclConfig_t config = non_blocking();
    ncclComm_t& handle = communicators_.emplace_back(Communicator{world()}).handle;
    check_nccl(ncclCommInitRankConfig(&handle, world_size, id, own.value, &config),
               "ncclCommInitRankConfig");
    poll_until([&] { return is_settled(handle); });
  }

  // Every rank has stopped, so there is nothing to flush, and an abort serves after a hang too. One
  // group raises all the flags first: freeing a communicator waits for the kernels of the others.
  void release(bool /*all_finished*/) override {
    check_nccl(ncclGroupStart(), "ncclGroupStart");
    for (auto last = communicators_.rbegin(); last != communicators_.rend(); ++last) {
      if (ncclComm_t handle = current(last->handle))
        check_nccl(ncclCommAbort(handle), "ncclCommAbort");
    }
    check_nccl(ncclGroupEnd(), "ncclGroupEnd");
    check_cuda(cudaDeviceSynchronize(), "cudaDeviceSynchronize");
    running_.clear();
    communicators_.clear();
  }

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

  bool all_settled() const {
    bool settled = true;
    for (const Communicator& communicator : communicators_) {
      if (ncclComm_t handle = current(communicator.handle)) settled &= is_settled(handle);
    }
    return settled;
  }

  bool create(const GroupSplit& split) override {
    const Group* own = split.group_of(rank());
    const bool joins = own != nullptr && own->size() > 1;
    const int colour = joins ? static_cast<int>(own - split.groups().data()) : NCCL_SPLIT_NOCOLOR;
    ncclComm_t parent = communicators_.front().handle;
    // NCCL writes the handle after the call has returned, so even one that stays null needs a home.
    ncclComm_t& handle = communicators_.emplace_back(Communicator{joins ? *own : world()}).handle;
    ncclConfig_t config = non_blocking();
    check_nccl(ncclCommSplit(parent, colour, rank().value, &handle, &config), "ncclCommSplit");
    const bool made = block_until([&] {
      return is_settled(parent) && (!joins || current(handle) != nullptr) && all_settled();
    });
    if (made && !joins) communicators_.pop_back();
    return made;
  }

  // A group of one rank has no communicator; its sends to itself go through the world's.
  const Communicator& communicator_for(const Request& request) const {
    const auto found = std::ranges::find(communicators_, request.group, &Communicator::group);
    return found != communicators_.end() ? *found : communicators_.front();
  }

  Request staged(Request request) {
    if (request.signature.op == Op::kBarrier) {
      request.target = device_.allocate(1, request.signature.dtype);
    } else if (overlaps_unduly(request, rank())) {
      request.source = device_.allocate(request.source.size(), request.source.dtype());
    }
    return request;
  }

  void enqueue_together(std::span<const Request> requests) const {
    check_nccl(ncclGroupStart(), "ncclGroupStart");
    try {
      for (const Request& request : requests) {
        const Communicator& through = communicator_for(request);
        enqueue(request, through.group, through.handle, through.stream.get());
      }
    } catch (const NetworkError&) {
      // A group left open would swallow the abort.
      check_nccl(ncclGroupEnd(), "ncclGroupEnd");
      throw;
    }
    check_nccl(ncclGroupEnd(), "ncclGroupEnd");
  }

  // Waits until the calls are on their streams, which on first use takes a handshake with the
  // peers. So the GPU sees all calls in the order of the program, as NCCL requires.
  bool submit(Work work, std::span<const Request> requests) override {
    Operation& operation = running_[work.id];
    std::set<Stream> streams;
    for (const Request& request : requests) {
      operation.requests.push_back(staged(request));
      streams.insert(communicator_for(request).stream);
    }
    const StreamPoint inputs_ready(device_.stream());
    for (const Stream& stream : streams) inputs_ready.hold_back(stream);
    for (std::size_t i = 0; i < requests.size(); ++i) {
      const Tensor& stand_in = operation.requests[i].source;
      if (stand_in.address() == requests[i].source.address()) continue;
      // On the communicator's stream, where the results of earlier calls have landed.
      copy_on(communicator_for(requests[i]).stream, requests[i].source, stand_in);
    }
    enqueue_together(operation.requests);
    if (!block_until([this] { return all_settled(); })) return false;
    for (const Stream& stream : streams) operation.ends.emplace_back(stream);
    return true;
  }

  void advance() override {
    all_settled();  // after a network error, the events below are never reached
    std::erase_if(running_, [](const auto& entry) {
      const std::vector<StreamPoint>& ends = entry.second.ends;
      return !ends.empty() && std::ranges::all_of(ends, &StreamPoint::reached);
    });
  }

  bool is_running(Work work) const override { return running_.contains(work.id); }
  void copy(const Tensor& source, const Tensor& target) override { device_.copy(source, target); }

  CudaDevice& device_;
  std::deque<Communicator> communicators_;  // the world's first
  std::map<std::int64_t, Operation> running_;
};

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
