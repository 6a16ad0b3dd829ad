// The parts of `shardcheck explain`.
#pragma once

#include <string>
#include <vector>

#include "base/spelling.h"
#include "core/job/placement.h"
#include "core/job/program.h"

namespace shardcheck::cli {

struct Section {
  std::string title;
  std::vector<Words> rows;
};
using Sections = std::vector<Section>;

// Rank map, groups, stages and shard ownership; long lists are cut short.
Sections explain_launch(const Placement& placement);
// One rank's coordinates, groups and shards, in full.
Sections explain_rank(const Placement& placement, GlobalRank rank);
// With a rank, only its groups and lines, in full.
Sections explain_program(const Program& program, std::optional<GlobalRank> rank);

// `item` of each index below `count`. Past `most`, the middle gives way to `gap(number left out)`.
template <class Item, class Gap>
auto abridged(int count, int most, const Item& item, const Gap& gap) {
  std::vector<decltype(item(0))> items;
  const int leading = count <= most ? count : most - 2;
  items.reserve(leading + 2);
  for (int index = 0; index < leading; ++index) items.push_back(item(index));
  if (leading == count) return items;
  items.push_back(gap(count - leading - 1));
  items.push_back(item(count - 1));
  return items;
}

inline std::string more(int count) { return "... " + std::to_string(count) + " more ..."; }
inline Words more_row(int count) { return {more(count)}; }

}  // namespace shardcheck::cli
