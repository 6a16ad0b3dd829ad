#include "core/comm/request.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>
#include <stdexcept>

namespace shardcheck {
namespace {

[[noreturn]] void refuse(const Call& call, const std::string& reason) {
  throw std::invalid_argument(fmt::format("{} on group {} of size {}: {}", name_of(call.op),
                                          call.group.name(), call.group.size(), reason));
}

void check_types(const Call& call) {
  if (!call.input.defined() || !call.output.defined()) return;
  if (call.input.dtype() == call.output.dtype()) return;
  refuse(call, fmt::format("the input is {} but the output is {}", name_of(call.input.dtype()),
                           name_of(call.output.dtype())));
}

void check_sizes(const Call& call, std::int64_t input_factor, std::int64_t output_factor) {
  if (call.input.size() * input_factor == call.output.size() * output_factor) return;
  refuse(call, fmt::format("an input of {} elements does not fit an output of {}",
                           call.input.size(), call.output.size()));
}

// `counts`, or equal pieces if there are none.
std::vector<std::int64_t> checked_counts(const Call& call, std::vector<std::int64_t> counts,
                                         const Tensor& buffer, std::string_view name) {
  const int members = call.group.size();
  if (counts.empty()) counts.assign(members, buffer.size() / members);
  if (std::ssize(counts) != members) {
    refuse(call, fmt::format("the {} is cut into {} pieces", name, counts.size()));
  }
  if (const std::int64_t least = *std::min_element(counts.begin(), counts.end()); least < 0) {
    refuse(call, fmt::format("a piece of the {} has {} elements", name, least));
  }
  const std::int64_t total = std::accumulate(counts.begin(), counts.end(), std::int64_t{0});
  if (total != buffer.size()) {
    refuse(call, fmt::format("the pieces add up to {} elements but the {} has {}", total, name,
                             buffer.size()));
  }
  return counts;
}

PieceCounts checked_pieces(const Call& call) {
  const bool even = call.send_counts.empty() && call.recv_counts.empty();
  if (even || call.group.size() == 1) check_sizes(call, 1, 1);
  if (even && call.input.size() % call.group.size() == 0) return {};
  return {checked_counts(call, call.send_counts, call.input, "input"),
          checked_counts(call, call.recv_counts, call.output, "output")};
}

// A tensor in the wrong field would otherwise pass for an empty call.
void check_buffer_is_given(const Call& call) {
  const bool sends = call.op == Op::kSend;
  if ((sends ? call.input : call.output).defined()) return;
  if ((sends ? call.output : call.input).size() == 0) return;
  refuse(call, fmt::format("its buffer must be given as the {}", sends ? "input" : "output"));
}

}  // namespace

Signature signature_of(const Call& call) {
  Signature signature{.op = call.op};
  if (call.op == Op::kBarrier) return signature;
  const bool counts_input =
      call.op == Op::kSend || call.op == Op::kAllGather || call.op == Op::kAllToAll;
  const Tensor& counted = counts_input ? call.input : call.output;
  const Tensor& other = counts_input ? call.output : call.input;
  signature.count = counted.size();
  signature.dtype = counted.defined() ? counted.dtype() : other.dtype();
  if (has_root(call.op) || is_transfer(call.op)) signature.peer = call.peer;
  if (reduces(call.op)) signature.reduce_op = call.reduce_op;
  return signature;
}

Request make_request(const Call& call, GlobalRank caller) {
  Request request{.signature = signature_of(call), .group = call.group, .batched = call.batched};
  if (call.op == Op::kCreateGroup) refuse(call, "groups are made by create_groups");
  if (call.op == Op::kBarrier) return request;

  if (call.op == Op::kAllGather || call.op == Op::kReduceScatter || call.op == Op::kAllToAll) {
    check_types(call);
    if (call.op == Op::kAllGather) check_sizes(call, call.group.size(), 1);
    if (call.op == Op::kReduceScatter) check_sizes(call, 1, call.group.size());
    if (call.op == Op::kAllToAll) request.counts = checked_pieces(call);
    request.source = call.input;
    request.target = call.output;
    return request;
  }

  check_buffer_is_given(call);
  const bool is_root = call.peer == caller;
  const bool gives = call.op == Op::kBroadcast ? is_root : call.op != Op::kRecv;
  const bool gets = has_root(call.op) ? is_root == (call.op == Op::kReduce) : call.op != Op::kSend;
  if (gives) request.source = call.op == Op::kSend ? call.input : call.output;
  if (gets) request.target = call.output;
  return request;
}

Request creation_request(const GroupSplit& split, const Group& world) {
  return {.signature = {.count = static_cast<std::int64_t>(split.id()), .op = Op::kCreateGroup},
          .group = world};
}

bool is_local(const Request& request) {
  const Op op = request.signature.op;
  if (is_transfer(op)) return false;
  const bool may_be_dropped = op != Op::kAllToAll && op != Op::kBarrier;
  return request.group.size() == 1 || (may_be_dropped && request.signature.count == 0);
}

}  // namespace shardcheck
