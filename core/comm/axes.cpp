#include "core/comm/axes.h"

#include <fmt/core.h>

#include <algorithm>

namespace shardcheck {

std::string shared_coordinates(const Axes& axes, const Ranks& ranks) {
  std::string text;
  if (ranks.empty()) return text;
  for (const auto& [name, coordinates] : axes) {
    const int first = coordinates[ranks.front().value];
    const auto agrees = [&, &of = coordinates](GlobalRank rank) { return of[rank.value] == first; };
    if (std::ranges::max(coordinates) == 0 || !std::ranges::all_of(ranks, agrees)) continue;
    text += fmt::format("{}{}={}", text.empty() ? "" : ", ", name, first);
  }
  return text;
}

}  // namespace shardcheck
