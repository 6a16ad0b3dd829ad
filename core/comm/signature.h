// What ranks must agree on for their calls to match, and which calls of one rank run in order.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "core/comm/call.h"

namespace shardcheck {

// Arguments that the op does not take keep their defaults, so that they never differ.
struct Signature {
  // Elements: of one piece for all_gather and reduce_scatter, of the whole input for all_to_all.
  // For new_group, the id of the split.
  std::int64_t count = 0;
  GlobalRank peer;  // or the root
  Op op = Op::kBarrier;
  DType dtype = DType::kFp32;
  ReduceOp reduce_op = ReduceOp::kSum;

  auto operator<=>(const Signature&) const = default;
};

// Elements for and from each member in an uneven all_to_all. Both are empty in an even one.
struct PieceCounts {
  std::vector<std::int64_t> send;
  std::vector<std::int64_t> recv;
};

// `signature` without what may rightly differ between the calls that match it.
constexpr Signature shared_part(Signature signature) {
  if (signature.op == Op::kAllToAll) signature.count = 0;
  if (is_transfer(signature.op)) {
    signature.op = Op::kSend;
    signature.peer = {};
  }
  return signature;
}

// One member's side of an all_to_all.
struct Pieces {
  std::int64_t even_piece = 0;
  const PieceCounts* counts = nullptr;  // may be null if the pieces are even

  bool even() const { return counts == nullptr || counts->send.empty(); }
  std::int64_t to(std::size_t member) const { return even() ? even_piece : counts->send[member]; }
  std::int64_t from(std::size_t member) const { return even() ? even_piece : counts->recv[member]; }
};

struct PiecePair {
  GroupRank sender;
  GroupRank receiver;
};

// Pairs of members that disagree on the size of a piece. Linear in an even all_to_all that agrees.
std::vector<PiecePair> mismatched_pieces(std::span<const Pieces> members);

// A queue of one rank's calls, which run one after another.
struct Lane {
  static constexpr int kWholeGroup = -1;
  static constexpr int kCreation = -2;

  std::uint64_t group = 0;
  int peer = kWholeGroup;

  auto operator<=>(const Lane&) const = default;
};

// Adds the lanes that a call occupies to `lanes`, without repeats.
void add_lanes(const Signature& signature, const Group& group, bool batched,
               std::vector<Lane>& lanes);

bool share_a_lane(std::span<const Lane> some, std::span<const Lane> others);

}  // namespace shardcheck
