#include "check/values/replicas.h"

#include <cstring>

namespace shardcheck {

void Replicas::share(ReportedPiece& reported) {
  constexpr std::size_t kWorthLookingUp = 64;
  Piece& piece = reported.piece;
  if (piece.values.size() < kWorthLookingUp) return;
  const Block& block = piece.block;
  const Place place{reported.step,
                    reported.id,
                    {block.first_row, block.rows, block.first_col, block.cols, piece.begin}};
  std::unique_lock lock(mutex_);
  const auto [entry, is_first] = first_.try_emplace(place, piece.values);
  if (is_first) return;
  const SharedValues first = entry->second;
  lock.unlock();
  const bool same =
      first.size() == piece.values.size() &&
      std::memcmp(first.data(), piece.values.data(), first.size() * sizeof(double)) == 0;
  if (same) piece.values = first;
}

void Replicas::forget_up_to(int step) {
  const std::scoped_lock lock(mutex_);
  while (!first_.empty() && std::get<0>(first_.begin()->first) <= step)
    first_.erase(first_.begin());
}

}  // namespace shardcheck
