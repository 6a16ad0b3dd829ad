#include "frontends/torch/stacks.h"

#include <algorithm>

namespace shardcheck::torch {

Stack read_stack(const Fields& fields) {
  return {fields.text("site"), fields.text("subject"), fields.texts("frames"),
          fields.flag("is_guarded")};
}

std::vector<SharedStack> shared_stacks(const RanksByStack& by_stack, const Ranks& first) {
  std::vector<SharedStack> stacks;
  for (const auto& [stack, ranks] : by_stack) {
    if (!stack.frames.empty()) stacks.push_back({sorted_set(ranks), stack.frames});
  }
  std::ranges::stable_sort(stacks, {}, [&](const SharedStack& stack) {
    const bool later = std::ranges::find_first_of(stack.ranks, first) == stack.ranks.end();
    return std::pair{later, stack.ranks};
  });
  return stacks;
}

}  // namespace shardcheck::torch
