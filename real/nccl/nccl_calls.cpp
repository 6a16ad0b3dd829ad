#include "real/nccl/nccl_calls.h"

#include <fmt/core.h>

#include <array>

#include "real/watched_comm.h"

namespace shardcheck::real {
namespace {

ncclDataType_t nccl_type(DType dtype) {
  constexpr std::array kTypes{ncclFloat64, ncclFloat32, ncclBfloat16, ncclFloat16,
                              ncclInt64,   ncclInt32,   ncclUint8};
  static_assert(kTypes.size() == names_of(DType{}).size());
  return kTypes[static_cast<std::size_t>(dtype)];
}

ncclRedOp_t nccl_op(ReduceOp op) {
  constexpr std::array kOps{ncclSum, ncclAvg, ncclMax, ncclMin, ncclProd};
  static_assert(kOps.size() == names_of(ReduceOp{}).size());
  return kOps[static_cast<std::size_t>(op)];
}

// ncclAlltoAll takes only equal pieces. Empty ones are sent too, so that every member must come.
void enqueue_pieces(const Request& request, ncclComm_t comm, cudaStream_t stream) {
  const ncclDataType_t type = nccl_type(request.signature.dtype);
  const std::size_t element = size_of(request.signature.dtype);
  const std::byte* in = request.source.address();
  std::byte* out = request.target.address();
  for (int member = 0; member < request.group.size(); ++member) {
    const std::int64_t sent = request.pieces().to(member);
    const std::int64_t received = request.pieces().from(member);
    check_nccl(ncclSend(in, sent, type, member, comm, stream), "ncclSend");
    check_nccl(ncclRecv(out, received, type, member, comm, stream), "ncclRecv");
    in += sent * element;
    out += received * element;
  }
}

}  // namespace

bool check_nccl(ncclResult_t code, std::string_view call) {
  if (code == ncclSuccess || code == ncclInProgress) return code == ncclSuccess;
  throw NetworkError(
      fmt::format("{} failed: {}: {}", call, ncclGetErrorString(code), ncclGetLastError(nullptr)));
}

bool overlaps_unduly(const Request& request, GlobalRank caller) {
  const std::byte* in = request.source.address();
  const std::byte* out = request.target.address();
  const std::size_t in_size = request.source.byte_size();
  const std::size_t out_size = request.target.byte_size();
  if (in_size == 0 || out_size == 0 || in + in_size <= out || out + out_size <= in) return false;
  const int place = request.group.rank_of(caller).value().value;
  if (request.signature.op == Op::kAllGather) return in != out + place * in_size;
  if (request.signature.op == Op::kReduceScatter) return out != in + place * out_size;
  return request.signature.op == Op::kAllToAll;
}

void enqueue(const Request& request, const Group& group, ncclComm_t comm, cudaStream_t stream) {
  const Signature& made = request.signature;
  // NCCL wants both pointers of a broadcast or reduce, although a rank uses only one.
  void* in = (request.source.defined() ? request.source : request.target).address();
  void* out = (request.target.defined() ? request.target : request.source).address();
  const auto count = static_cast<std::size_t>(made.count);
  const ncclDataType_t type = nccl_type(made.dtype);
  const ncclRedOp_t op = nccl_op(made.reduce_op);
  const int peer = group.rank_of(made.peer).value_or(GroupRank{}).value;
  const auto check = [&made](ncclResult_t code) { check_nccl(code, name_of(made.op)); };
  switch (made.op) {
    case Op::kAllReduce:
      return check(ncclAllReduce(in, out, count, type, op, comm, stream));
    case Op::kBarrier:  // as in PyTorch
      return check(ncclAllReduce(in, out, 1, type, op, comm, stream));
    case Op::kReduce:
      return check(ncclReduce(in, out, count, type, op, peer, comm, stream));
    case Op::kBroadcast:
      return check(ncclBroadcast(in, out, count, type, peer, comm, stream));
    case Op::kAllGather:
      return check(ncclAllGather(in, out, count, type, comm, stream));
    case Op::kReduceScatter:
      return check(ncclReduceScatter(in, out, count, type, op, comm, stream));
    case Op::kSend:
      return check(ncclSend(in, count, type, peer, comm, stream));
    case Op::kRecv:
      return check(ncclRecv(out, count, type, peer, comm, stream));
    case Op::kAllToAll:
      return enqueue_pieces(request, comm, stream);
    case Op::kCreateGroup:
      return check(ncclInvalidUsage);
  }
}

}  // namespace shardcheck::real
