#include "check/values/coverage.h"

#include <algorithm>

#include "base/lists.h"

namespace shardcheck {
namespace {

Ranks differing_ranks(const std::vector<Share>& held, const std::vector<Share>& due) {
  Ranks ranks;
  for (std::size_t i = 0; i < held.size(); ++i) {
    const Share* right = share_of(due, held[i].rank);
    const bool twice = i > 0 && held[i - 1].rank == held[i].rank;
    if (right == nullptr || *right != held[i] || twice) ranks.push_back(held[i].rank);
  }
  for (const Share& share : due) {
    if (share_of(held, share.rank) == nullptr) ranks.push_back(share.rank);
  }
  return sorted_set(std::move(ranks));
}

}  // namespace

const Share* share_of(std::span<const Share> shares, GlobalRank rank) {
  const auto found = std::ranges::lower_bound(shares, rank, {}, &Share::rank);
  return found != shares.end() && found->rank == rank ? &*found : nullptr;
}

std::optional<CoverageGap> find_gap(const ShardedTensor& tensor, const Shape& shape) {
  const std::int64_t size = element_count(shape);
  if (tensor.shards.empty()) return size > 0 ? std::optional(CoverageGap{}) : std::nullopt;
  if (tensor.size() != size) return CoverageGap{CoverageGap::kOtherShape, tensor.shape, shape};
  std::vector<char> held(size);
  for (const Shard& shard : tensor.shards) {
    bool fits = true;
    tensor.for_each_run(shard, [&](std::int64_t /*at*/, std::int64_t index, std::int64_t length) {
      fits = fits && index >= 0 && index <= size - length;
      if (fits) std::fill_n(held.begin() + index, length, 1);
    });
    if (!fits)
      return CoverageGap{.kind = CoverageGap::kPastEnd, .shape = shape, .rank = shard.rank};
  }
  const auto hole = std::ranges::find(held, 0);
  if (hole == held.end()) return std::nullopt;
  return CoverageGap{.kind = CoverageGap::kHoles,
                     .shape = shape,
                     .count = std::count(hole, held.end(), 0),
                     .index = hole - held.begin()};
}

std::optional<Finding> find_wrong_share(const ShardedTensor& tensor, const Ownership& ownership) {
  const std::vector<Share> held = transformed(tensor.shards, [](const Shard& shard) {
    return Share{shard.rank, shard.block, shard.begin, std::ssize(shard.values)};
  });
  if (held == ownership.due) return std::nullopt;

  const Ranks culprits = differing_ranks(held, ownership.due);
  const GlobalRank first = culprits.front();
  WrongShare wrong{.tied = ownership.tied};
  if (const Share* share = share_of(held, first)) wrong.held = *share;
  if (const Share* share = share_of(ownership.due, first)) wrong.due = *share;
  if (ownership.replicas != nullptr) {
    const auto twin = std::ranges::find_if(ownership.due, [&](const Share& share) {
      return Share{first, share.block, share.begin, share.size} == wrong.held &&
             ownership.replicas->group_of(first)->rank_of(share.rank);
    });
    if (twin != ownership.due.end()) wrong.taken_from = twin->rank;
  }
  return Finding{
      .kind = FindingKind::kCoverage, .culprits = culprits, .evidence = ValueEvidence{wrong}};
}

}  // namespace shardcheck
