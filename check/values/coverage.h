// Whether each element is held, and by the ranks that a layout names.
#pragma once

#include "check/values/expected.h"
#include "core/record/finding.h"
#include "core/record/shard.h"

namespace shardcheck {

// `shape` is the oracle's. Unless there is no gap, the shards may lie outside it.
std::optional<CoverageGap> find_gap(const ShardedTensor& tensor, const Shape& shape);

std::optional<Finding> find_wrong_share(const ShardedTensor& tensor, const Ownership& ownership);

// `shares` are in order of rank. Null if `rank` has none.
const Share* share_of(std::span<const Share> shares, GlobalRank rank);

}  // namespace shardcheck
