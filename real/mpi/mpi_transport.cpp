// The MPI Comm, over the CPU Device. It keeps the simulator's lanes, so it hangs where that does.
#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <deque>
#include <list>
#include <map>

#include "base/errors.h"
#include "kernels/cpu_device.h"
#include "real/mpi/mpi_call.h"
#include "real/transport.h"

namespace shardcheck::real {
namespace {

// One collective, or one batch.
struct Operation {
  Work work;
  std::vector<Lane> lanes;
  std::deque<MpiCall> calls;

  bool advance() {
    bool done = true;
    for (MpiCall& call : calls) done &= call.advance();
    return done;
  }
};

class MpiComm final : public WatchedComm {
 public:
  MpiComm(GlobalRank own, int world_size, RankLink& link, const MpiLibrary& library,
          std::list<Operation>& abandoned)
      : WatchedComm(own, world_size, link), library_(library), abandoned_(abandoned) {
    creations_ = add_communicator(world());
    by_group_[world().id()] = add_communicator(world());
  }

  // MPI cannot cancel a collective. After a hang its buffers must stay, and so must its
  // communicators, or their messages could match those of a later launch.
  void release(bool all_finished) override {
    abandoned_.splice(abandoned_.end(), running_);
    if (!all_finished) return;
    for (MPI_Comm& comm : owned_) check_mpi(MPI_Comm_free(&comm), "MPI_Comm_free");
  }

 private:
  MPI_Comm add_communicator(const Group& group) {
    return owned_.emplace_back(make_communicator(group.members()));
  }

  // Making a communicator cannot be given up, so it waits until every rank is known to be there.
  bool create(const GroupSplit& split) override {
    constexpr Work kCreation{-1};
    const Request request = creation_request(split, world());
    submit(kCreation, {&request, 1});
    const bool all_came = block_until([&] {
      advance();
      return !is_running(kCreation);
    });
    const Group* own = split.group_of(rank());
    if (all_came && own != nullptr && own->size() > 1 && !by_group_.contains(own->id())) {
      by_group_[own->id()] = add_communicator(*own);
    }
    return all_came;
  }

  bool submit(Work work, std::span<const Request> requests) override {
    Operation& operation = running_.emplace_back(Operation{work});
    for (const Request& request : requests) {
      add_lanes(request.signature, request.group, request.batched, operation.lanes);
      operation.calls.emplace_back(library_, communicator_for(request), request, tag_for(request));
    }
    advance();
    return true;
  }

  MPI_Comm communicator_for(const Request& request) {
    if (request.signature.op == Op::kCreateGroup) return creations_;
    const auto [entry, is_new] = by_group_.try_emplace(request.group.id());
    // A group of one rank needs no creating, yet the rank may send to itself on it.
    if (is_new) entry->second = add_communicator(request.group);
    return entry->second;
  }

  // A transfer's position among those to or from its peer.
  int tag_for(const Request& request) {
    constexpr int kTags = 32768;  // what every MPI offers
    const Signature& made = request.signature;
    if (!is_transfer(made.op)) return 0;
    int& next = next_tags_[{request.group.id(), made.peer.value, made.op}];
    return std::exchange(next, (next + 1) % kTags);
  }

  void advance() override {
    std::vector<Lane> taken;
    for (auto operation = running_.begin(); operation != running_.end();) {
      if (!share_a_lane(operation->lanes, taken) && operation->advance()) {
        operation = running_.erase(operation);
        continue;
      }
      taken.insert(taken.end(), operation->lanes.begin(), operation->lanes.end());
      ++operation;
    }
  }

  bool is_running(Work work) const override {
    return std::ranges::any_of(running_,
                               [&](const Operation& own) { return own.work.id == work.id; });
  }

  void copy(const Tensor& source, const Tensor& target) override {
    std::memmove(target.address(), source.address(), source.byte_size());
  }

  const MpiLibrary& library_;
  std::list<Operation>& abandoned_;
  std::vector<MPI_Comm> owned_;
  MPI_Comm creations_ = MPI_COMM_NULL;
  std::map<std::uint64_t, MPI_Comm> by_group_;
  std::map<std::tuple<std::uint64_t, int, Op>, int> next_tags_;
  std::list<Operation> running_;  // in launch order
};

class MpiTransport final : public Transport {
 public:
  explicit MpiTransport(const RankAssignment& assignment) : assignment_(assignment) {
    int rank = 0;
    int size = 0;
    check_mpi(MPI_Comm_rank(MPI_COMM_WORLD, &rank), "MPI_Comm_rank");
    check_mpi(MPI_Comm_size(MPI_COMM_WORLD, &size), "MPI_Comm_size");
    if (rank == assignment.rank && size == assignment.size) return;
    throw CannotRun(fmt::format(
        "MPI takes this process for rank {} of {}, but the job has {}; try srun --mpi=pmix", rank,
        size, assignment.size));
  }

  Device& device() override { return device_; }

  std::string describe() const override {
    std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> text{};
    int length = 0;
    check_mpi(MPI_Get_library_version(text.data(), &length), "MPI_Get_library_version");
    const std::string_view version = text.data();
    return fmt::format("{}; each rank is a process, and computes on the CPU",
                       version.substr(0, version.find_first_of(",\n")));
  }

  std::string make_ticket() override { return {}; }  // the launcher has introduced the ranks

  std::unique_ptr<WatchedComm> open(int world_size, const std::string& /*ticket*/,
                                    RankLink& link) override {
    return std::make_unique<MpiComm>(GlobalRank{assignment_.rank}, world_size, link, library_,
                                     abandoned_);
  }

 private:
  RankAssignment assignment_;
  CpuDevice device_;
  std::list<Operation> abandoned_;  // outlives the library, which still points into it
  MpiLibrary library_;
};

}  // namespace

// That the program has loaded shows that the library is there.
void check_machine() {}

std::unique_ptr<Transport> make_transport(const RankAssignment& assignment) {
  return std::make_unique<MpiTransport>(assignment);
}

}  // namespace shardcheck::real
