#include "frontends/scenario/compare/replicas.h"

#include <cstring>

namespace shardcheck {

void Replicas::share(ReportedShard& reported) {
  constexpr std::size_t kWorthLookingUp = 64;
  Shard& shard = reported.shard;
  if (shard.values.size() < kWorthLookingUp) return;
  const Block& block = shard.block;
  const Place place{reported.step,
                    reported.id,
                    {block.first_row, block.rows, block.first_col, block.cols, shard.begin}};
  std::unique_lock lock(mutex_);
  const auto [entry, is_first] = first_.try_emplace(place, shard.values);
  if (is_first) return;
  const SharedValues first = entry->second;
  lock.unlock();
  const bool same =
      first.size() == shard.values.size() &&
      std::memcmp(first.data(), shard.values.data(), first.size() * sizeof(double)) == 0;
  if (same) shard.values = first;
}

void Replicas::forget_up_to(int step) {
  const std::scoped_lock lock(mutex_);
  while (!first_.empty() && std::get<0>(first_.begin()->first) <= step)
    first_.erase(first_.begin());
}

}  // namespace shardcheck
