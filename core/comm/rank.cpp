#include "core/comm/rank.h"

#include <fmt/core.h>

#include <algorithm>

namespace shardcheck {

Ranks sorted_set(Ranks ranks) {
  std::sort(ranks.begin(), ranks.end());
  ranks.erase(std::unique(ranks.begin(), ranks.end()), ranks.end());
  return ranks;
}

std::string format_ranks(const Ranks& ranks) {
  constexpr int kMostRanges = 8;
  const Ranks sorted = sorted_set(ranks);
  std::string text;
  int ranges = 0;
  for (std::size_t first = 0; first < sorted.size(); ++ranges) {
    if (ranges == kMostRanges) return fmt::format("{},... ({} in all)", text, sorted.size());
    std::size_t last = first;
    while (last + 1 < sorted.size() && sorted[last + 1].value == sorted[last].value + 1) ++last;
    text += fmt::format("{}{}", first == 0 ? "" : ",", sorted[first].value);
    if (last > first) text += fmt::format("-{}", sorted[last].value);
    first = last + 1;
  }
  return text;
}

std::string name_ranks(const Ranks& ranks) {
  return (sorted_set(ranks).size() == 1 ? "rank " : "ranks ") + format_ranks(ranks);
}

}  // namespace shardcheck
