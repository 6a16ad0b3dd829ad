#include "frontends/torch/stacks.h"

#include <algorithm>

namespace shardcheck::torch {

Stack read_stack(const Fields& fields) {
  return {fields.text("site"), fields.text("function"), fields.texts("frames")};
}

void RanksByStack::add(GlobalRank rank, const Stack& stack) {
  if (!stack.frames.empty()) ranks_[stack].push_back(rank);
}

std::vector<SharedStack> RanksByStack::ordered(const Ranks& first) const {
  std::vector<SharedStack> stacks;
  stacks.reserve(ranks_.size());
  for (const auto& [stack, ranks] : ranks_) stacks.push_back({sorted_set(ranks), stack.frames});
  std::ranges::stable_sort(stacks, {}, [&](const SharedStack& stack) {
    const bool later = std::ranges::find_first_of(stack.ranks, first) == stack.ranks.end();
    return std::pair{later, stack.ranks};
  });
  return stacks;
}

}  // namespace shardcheck::torch
