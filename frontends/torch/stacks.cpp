#include "frontends/torch/stacks.h"

#include <fmt/core.h>

#include <algorithm>

namespace shardcheck::torch {

Stack read_stack(const Fields& fields) {
  return {fields.text("site"), fields.text("function"), fields.texts("frames")};
}

void StackRows::add(GlobalRank rank, const Stack& stack) {
  if (!stack.frames.empty()) ranks_[stack].push_back(rank);
}

std::vector<Detail> StackRows::rows(const Ranks& first, std::size_t most) const {
  std::multimap<std::pair<bool, Ranks>, const Stack*> ordered;
  for (const auto& [stack, ranks] : ranks_) {
    const bool later = std::ranges::find_first_of(ranks, first) == ranks.end();
    ordered.emplace(std::pair{later, sorted_set(ranks)}, &stack);
  }
  std::vector<Detail> rows;
  std::size_t shown = 0;
  for (const auto& [key, stack] : ordered) {
    if (shown++ == most) {
      rows.push_back({"...", fmt::format("and {} more stacks", ordered.size() - most)});
      break;
    }
    std::string label = "stack of " + name_ranks(key.second);
    for (const std::string& frame : stack->frames)
      rows.push_back({std::exchange(label, ""), frame});
  }
  return rows;
}

}  // namespace shardcheck::torch
