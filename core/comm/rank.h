#pragma once

#include <compare>
#include <string>
#include <vector>

namespace shardcheck {

// A rank's number in the world. Confusing it with a GroupRank is a classic bug, hence two types.
struct GlobalRank {
  int value = 0;
  auto operator<=>(const GlobalRank&) const = default;
};

// A rank's position among the members of one group.
struct GroupRank {
  int value = 0;
  auto operator<=>(const GroupRank&) const = default;
};

using Ranks = std::vector<GlobalRank>;

// Sorts and drops repeats.
Ranks sorted_set(Ranks ranks);

// "0-3,8". A long list is cut short and ends with its size.
std::string format_ranks(const Ranks& ranks);

// "rank 3" or "ranks 0-3,8".
std::string name_ranks(const Ranks& ranks);

}  // namespace shardcheck
