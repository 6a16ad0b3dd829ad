// Like NCCL, it connects on first use, buffers sends, compares no arguments, refuses two ranks on
// one GPU of one host, and puts a non-blocking call on its stream only while the communicator is
// being polled.
#include <nccl.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <memory>
#include <set>

#include "tests/real/double/handshake.h"
#include "tests/real/double/stream.h"

struct ncclComm {
  gpu_double::Mailbox mailbox;
  int rank = 0;
  int size = 1;
  gpu_double::Handshakes handshakes{rank, size};
  std::function<ncclResult_t()> in_progress;
  ncclResult_t error = ncclSuccess;
  int splits = 0;
  std::string folder;  // of the world alone
  cudaStream_t stream = nullptr;
};

namespace gpu_double {
namespace {

using shardcheck::DType;
using shardcheck::ReduceOp;
using Task = std::function<bool()>;
using Parts = std::vector<Bytes>;

struct Library {
  std::set<ncclComm_t> comms;
  int group_depth = 0;
  std::map<ncclComm_t, std::vector<Task>> group;
};

Library& library() {
  static Library state;
  return state;
}

DType dtype_of(ncclDataType_t type) {
  const std::map<ncclDataType_t, DType> types{
      {ncclUint8, DType::kUint8}, {ncclInt32, DType::kInt32},   {ncclInt64, DType::kInt64},
      {ncclHalf, DType::kFp16},   {ncclBfloat16, DType::kBf16}, {ncclFloat, DType::kFp32},
      {ncclDouble, DType::kFp64}};
  return types.at(type);
}

Bytes bytes_at(const void* start, std::size_t size) {
  return {static_cast<const std::byte*>(start), static_cast<const std::byte*>(start) + size};
}

// Gives `size` bytes to every member, and calls `use` with those of all, cut or padded to `size`.
Task exchange(ncclComm_t comm, const void* given, std::size_t size,
              const std::function<void(const Parts&)>& use) {
  std::vector<std::string> to;
  std::vector<std::string> from;
  for (int member = 0; member < comm->size; ++member) {
    to.push_back(comm->mailbox.next_to(member, 'c'));
    from.push_back(comm->mailbox.next_from(member, 'c'));
  }
  return [=, parts = Parts()]() mutable {
    for (const std::string& name : std::exchange(to, {})) Mailbox::put(name, bytes_at(given, size));
    while (parts.size() < from.size()) {
      std::optional<Bytes> part = Mailbox::take(from[parts.size()]);
      if (!part) return false;
      parts.emplace_back(std::move(*part)).resize(size);
    }
    use(parts);
    return true;
  };
}

ncclResult_t add_to_group(ncclComm_t comm, int root, cudaStream_t stream, Task task,
                          Handshakes::Use use = Handshakes::kCollective) {
  if (comm->in_progress || root < 0 || root >= comm->size) return ncclInvalidArgument;
  for (int peer = 0; peer < comm->size; ++peer) {
    if (use == Handshakes::kCollective || peer == root) comm->handshakes.need(peer, use);
  }
  ncclGroupStart();
  comm->stream = stream;
  library().group[comm].push_back(std::move(task));
  return ncclGroupEnd();
}

// Writes `size` bytes of the reduction, from `offset`. The order is not that of the ranks.
auto reducer(void* out, std::size_t offset, std::size_t size, ncclDataType_t type, ncclRedOp_t op) {
  constexpr std::array kOps{ReduceOp::kSum, ReduceOp::kProd, ReduceOp::kMax, ReduceOp::kMin,
                            ReduceOp::kAvg};
  return [=](const Parts& parts) {
    const std::vector<shardcheck::ByteView> terms(parts.rbegin(), parts.rend());
    std::memcpy(out, reduce_buffers(terms, dtype_of(type), kOps.at(op)).data() + offset, size);
  };
}

bool misplaced(const void* piece, const void* whole, std::size_t size, ncclComm_t comm) {
  const auto offset = static_cast<const char*>(piece) - static_cast<const char*>(whole);
  const auto length = static_cast<std::ptrdiff_t>(size);
  return offset > -length && offset < comm->size * length && offset != comm->rank * length;
}

// Every member gives `own`, and `use` sees all of them when the communicator is polled.
ncclResult_t negotiate(ncclComm_t comm, const std::string& own,
                       const std::function<void(const Parts&)>& use) {
  if (comm->in_progress) return ncclInvalidArgument;
  const auto kept = std::make_shared<std::string>(own);
  kept->resize(128);
  comm->in_progress = [kept, task = exchange(comm, kept->data(), kept->size(), use)]() mutable {
    return task() ? ncclSuccess : ncclInProgress;
  };
  return ncclInProgress;
}

ncclComm_t make_comm(const std::string& prefix, int rank, int size) {
  return *library().comms.insert(new ncclComm{{prefix, rank}, rank, size}).first;
}

}  // namespace

void advance_network() {
  for (ncclComm_t comm : library().comms) {
    if (comm->stream != nullptr) comm->stream->advance();
  }
}

}  // namespace gpu_double

using namespace gpu_double;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): NVIDIA's names are not ours

const char* ncclGetErrorString(ncclResult_t /*code*/) { return "an error of the NCCL double"; }
const char* ncclGetLastError(ncclComm_t /*comm*/) { return ""; }

ncclResult_t ncclGetVersion(int* version) {
  *version = setting("DOUBLE_NCCL_VERSION", 22809);
  return ncclSuccess;
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  const std::string pattern = std::filesystem::temp_directory_path() / "nccl-XXXXXX";
  *id = {};
  pattern.copy(id->internal, sizeof id->internal - 1);
  return mkdtemp(id->internal) != nullptr ? ncclSuccess : ncclSystemError;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* made, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  if (config->blocking != 0) return ncclInvalidArgument;
  ncclComm_t comm = *made = make_comm(std::string(id.internal) + "/world", rank, size);
  comm->folder = id.internal;
  const char* host = std::getenv("NCCL_HOSTID");
  const bool may_share =
      setting("DOUBLE_NCCL_VERSION", 0) >= 23003 && setting("NCCL_MULTI_RANK_GPU_ENABLE", 0) == 1;
  return negotiate(comm, fmt::format("{} {}", host != nullptr ? host : "", current_gpu()),
                   [=](const Parts& cards) {
                     const auto sharers = std::count(cards.begin(), cards.end(), cards[rank]);
                     if (sharers > 1 && !may_share) comm->error = ncclInvalidUsage;
                   });
}

ncclResult_t ncclCommSplit(ncclComm_t parent, int colour, int key, ncclComm_t* made,
                           ncclConfig_t* /*config*/) {
  *made = nullptr;
  const std::string name =
      fmt::format("{}.{}.{}", parent->mailbox.prefix(), ++parent->splits, colour);
  return negotiate(parent, fmt::format("{} {}", colour, key), [=](const Parts& choices) {
    int rank = 0;
    int size = 0;
    for (const Bytes& choice : choices) {
      char* rest = nullptr;
      if (std::strtol(reinterpret_cast<const char*>(choice.data()), &rest, 10) != colour) continue;
      rank += static_cast<int>(std::strtol(rest, nullptr, 10) < key);
      ++size;
    }
    if (colour != NCCL_SPLIT_NOCOLOR) *made = make_comm(name, rank, size);
  });
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* state) {
  advance_network();
  if (comm->in_progress && comm->in_progress() == ncclSuccess) comm->in_progress = nullptr;
  *state = comm->in_progress ? ncclInProgress : comm->error;
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  if (library().comms.erase(comm) == 0) return ncclInvalidArgument;
  std::error_code raced;
  if (!comm->folder.empty()) std::filesystem::remove_all(comm->folder, raced);
  delete comm;
  return ncclSuccess;
}

ncclResult_t ncclGroupStart() {
  ++library().group_depth;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  if (--library().group_depth > 0 || library().group.empty()) return ncclSuccess;
  for (auto& entry : std::exchange(library().group, {})) {
    const Task together = [tasks = std::move(entry.second)]() mutable {
      std::erase_if(tasks, [](Task& task) { return task(); });
      return tasks.empty();
    };
    entry.first->handshakes.begin(entry.first->mailbox);
    entry.first->in_progress = [together, comm = entry.first, polls = 0]() mutable {
      const ncclResult_t connected = comm->handshakes.poll();
      if (connected == ncclInProgress || (connected == ncclSuccess && ++polls < 2)) {
        return ncclInProgress;
      }
      if (connected != ncclSuccess) {
        comm->error = connected;
        return ncclSuccess;
      }
      if (setting("DOUBLE_NETWORK_FAILS", 0) == 1) comm->error = ncclSystemError;
      comm->stream->tasks.push_back(together);
      return ncclSuccess;
    };
  }
  return ncclInProgress;
}

ncclResult_t ncclAllReduce(const void* in, void* out, size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  return ncclReduce(in, out, count, type, op, comm->rank, comm, stream);
}

ncclResult_t ncclReduce(const void* in, void* out, size_t count, ncclDataType_t type,
                        ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t stream) {
  const std::size_t size = count * size_of(dtype_of(type));
  const auto reduce = reducer(out, 0, root == comm->rank ? size : 0, type, op);
  return add_to_group(comm, root, stream, exchange(comm, in, size, reduce));
}

ncclResult_t ncclReduceScatter(const void* in, void* out, size_t count, ncclDataType_t type,
                               ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  const std::size_t size = count * size_of(dtype_of(type));
  if (misplaced(out, in, size, comm)) return ncclInvalidArgument;
  const auto reduce = reducer(out, comm->rank * size, size, type, op);
  return add_to_group(comm, 0, stream, exchange(comm, in, comm->size * size, reduce));
}

ncclResult_t ncclBroadcast(const void* in, void* out, size_t count, ncclDataType_t type, int root,
                           ncclComm_t comm, cudaStream_t stream) {
  const std::size_t size = count * size_of(dtype_of(type));
  const auto pick = [=](const Parts& parts) { std::memcpy(out, parts[root].data(), size); };
  return add_to_group(comm, root, stream, exchange(comm, in, size, pick));
}

ncclResult_t ncclAllGather(const void* in, void* out, size_t count, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t stream) {
  const std::size_t size = count * size_of(dtype_of(type));
  if (misplaced(in, out, size, comm)) return ncclInvalidArgument;
  const auto join = [=](const Parts& parts) {
    auto* next = static_cast<std::byte*>(out);
    for (const Bytes& part : parts) next = std::copy(part.begin(), part.end(), next);
  };
  return add_to_group(comm, 0, stream, exchange(comm, in, size, join));
}

ncclResult_t ncclSend(const void* in, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return add_to_group(
      comm, peer, stream,
      [=, name = comm->mailbox.next_to(peer, 'p')] {
        Mailbox::put(name, bytes_at(in, count * size_of(dtype_of(type))));
        return true;
      },
      Handshakes::kSend);
}

ncclResult_t ncclRecv(void* out, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return add_to_group(
      comm, peer, stream,
      [=, name = comm->mailbox.next_from(peer, 'p')] {
        const std::optional<Bytes> message = Mailbox::take(name);
        if (!message) return false;
        const std::size_t size = std::min(message->size(), count * size_of(dtype_of(type)));
        std::copy_n(message->begin(), size, static_cast<std::byte*>(out));
        return true;
      },
      Handshakes::kReceive);
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
