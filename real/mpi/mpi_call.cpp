#include "real/mpi/mpi_call.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "real/watched_comm.h"

namespace shardcheck::real {
namespace {

constexpr int kSignatureWords = 5;

int as_count(std::int64_t elements) {
  if (elements <= std::numeric_limits<int>::max()) return static_cast<int>(elements);
  throw NetworkError("MPI cannot move more than 2,147,483,647 elements in one call");
}

// The signature; for a collective, then the pieces to and from each member. Every collective has
// those, so that ranks in different collectives still exchange equally many words.
std::vector<std::int64_t> arguments_of(const Request& request) {
  const Signature shared = shared_part(request.signature);
  std::vector<std::int64_t> words{shared.count, shared.peer.value, static_cast<int>(shared.op),
                                  static_cast<int>(shared.dtype),
                                  static_cast<int>(shared.reduce_op)};
  if (is_transfer(shared.op)) return words;
  const bool has_pieces = shared.op == Op::kAllToAll;
  for (int member = 0; member < request.group.size(); ++member) {
    words.push_back(has_pieces ? request.pieces().to(member) : 0);
    words.push_back(has_pieces ? request.pieces().from(member) : 0);
  }
  return words;
}

}  // namespace

bool MpiCall::advance() {
  if (stage_ == Stage::kQueued) {
    exchange_arguments();
    stage_ = Stage::kComparing;
  }
  if (stage_ == Stage::kComparing && round_is_over()) {
    stage_ = arguments_agree() ? Stage::kMoving : Stage::kMismatched;
    if (stage_ == Stage::kMoving) move_data();
  }
  if (stage_ == Stage::kMoving && round_is_over()) {
    if (averages(/*integers=*/true)) output_ = divided_by_members(output_);
    std::copy(output_.begin(), output_.end(), request_.target.address());
    stage_ = Stage::kDone;
  }
  return stage_ == Stage::kDone;
}

bool MpiCall::round_is_over() {
  int over = 0;
  check_mpi(MPI_Testall(static_cast<int>(round_.size()), round_.data(), &over, MPI_STATUSES_IGNORE),
            "MPI_Testall");
  if (over != 0) round_.clear();
  return over != 0;
}

void MpiCall::exchange_arguments() {
  const Tensor& source = request_.source;
  input_.assign(source.address(), source.address() + source.byte_size());
  output_.resize(request_.target.byte_size());
  all_arguments_ = own_arguments_ = arguments_of(request_);
  const auto words = static_cast<int>(own_arguments_.size());
  if (request_.signature.op == Op::kSend) {
    // Only the receiver compares. If it disagrees, it never takes the data.
    check_mpi(
        MPI_Isend(own_arguments_.data(), words, MPI_INT64_T, peer(), tag_, comm_, next_request()),
        "MPI_Isend");
  } else if (request_.signature.op == Op::kRecv) {
    check_mpi(
        MPI_Irecv(all_arguments_.data(), words, MPI_INT64_T, peer(), tag_, comm_, next_request()),
        "MPI_Irecv");
  } else {
    all_arguments_.resize(own_arguments_.size() * request_.group.size());
    check_mpi(MPI_Iallgather(own_arguments_.data(), words, MPI_INT64_T, all_arguments_.data(),
                             words, MPI_INT64_T, comm_, next_request()),
              "MPI_Iallgather");
  }
}

bool MpiCall::arguments_agree() const {
  if (is_transfer(request_.signature.op)) return all_arguments_ == own_arguments_;
  const auto words_of = [&](int member) { return &all_arguments_[member * own_arguments_.size()]; };
  const int members = request_.group.size();
  for (int sender = 0; sender < members; ++sender) {
    const std::int64_t* words = words_of(sender);
    if (!std::equal(words, words + kSignatureWords, own_arguments_.begin())) return false;
    for (int receiver = 0; receiver < members; ++receiver) {
      const std::int64_t expected = words_of(receiver)[kSignatureWords + 2 * sender + 1];
      if (words[kSignatureWords + 2 * receiver] != expected) return false;
    }
  }
  return true;
}

void MpiCall::move_data() {
  const Signature& made = request_.signature;
  if (made.op == Op::kBarrier || made.op == Op::kCreateGroup) return;
  if (averages(/*integers=*/false)) input_ = divided_by_members(input_);
  const int count = as_count(made.count);
  MPI_Datatype type = library_.type(made.dtype);
  MPI_Op op = library_.op(made.reduce_op);
  void* in = input_.data();
  void* out = output_.data();
  switch (made.op) {
    case Op::kAllReduce:
      return check_mpi(MPI_Iallreduce(in, out, count, type, op, comm_, next_request()),
                       "MPI_Iallreduce");
    case Op::kReduce:
      return check_mpi(MPI_Ireduce(in, out, count, type, op, peer(), comm_, next_request()),
                       "MPI_Ireduce");
    case Op::kBroadcast:
      return check_mpi(
          MPI_Ibcast(input_.empty() ? out : in, count, type, peer(), comm_, next_request()),
          "MPI_Ibcast");
    case Op::kAllGather:
      return check_mpi(MPI_Iallgather(in, count, type, out, count, type, comm_, next_request()),
                       "MPI_Iallgather");
    case Op::kReduceScatter:
      return check_mpi(MPI_Ireduce_scatter_block(in, out, count, type, op, comm_, next_request()),
                       "MPI_Ireduce_scatter_block");
    case Op::kSend:
      return check_mpi(MPI_Issend(in, count, type, peer(), tag_, comm_, next_request()),
                       "MPI_Issend");
    case Op::kRecv:
      return check_mpi(MPI_Irecv(out, count, type, peer(), tag_, comm_, next_request()),
                       "MPI_Irecv");
    default:
      return exchange_pieces(type);
  }
}

void MpiCall::exchange_pieces(MPI_Datatype type) {
  as_count(request_.target.size());
  auto& [send_counts, send_offsets, recv_counts, recv_offsets] = pieces_;
  for (int member = 0; member < request_.group.size(); ++member) {
    send_counts.push_back(as_count(request_.pieces().to(member)));
    recv_counts.push_back(as_count(request_.pieces().from(member)));
  }
  std::exclusive_scan(send_counts.begin(), send_counts.end(), std::back_inserter(send_offsets), 0);
  std::exclusive_scan(recv_counts.begin(), recv_counts.end(), std::back_inserter(recv_offsets), 0);
  // Two empty buffers would both be null, which MPI takes for an exchange in place.
  input_.reserve(1);
  output_.reserve(1);
  check_mpi(
      MPI_Ialltoallv(input_.data(), send_counts.data(), send_offsets.data(), type, output_.data(),
                     recv_counts.data(), recv_offsets.data(), type, comm_, next_request()),
      "MPI_Ialltoallv");
}

// As in NCCL, floats are scaled before the sum and integers divided after it.
bool MpiCall::averages(bool integers) const {
  const Signature& made = request_.signature;
  return made.reduce_op == ReduceOp::kAvg && (unit_roundoff(made.dtype) == 0) == integers;
}

// The average of `values` and zeros, which rounds exactly as that scaling or division does.
Bytes MpiCall::divided_by_members(const Bytes& values) const {
  const Bytes zeros(values.size());
  std::vector<ByteView> terms(request_.group.size(), zeros);
  terms.front() = values;
  return reduce_buffers(terms, request_.signature.dtype, ReduceOp::kAvg);
}

}  // namespace shardcheck::real
