// Python stacks, and their place in a finding.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "core/record/finding.h"
#include "frontends/torch/message.h"

namespace shardcheck::torch {

struct Stack {
  std::string site;  // "train.py:12": the innermost frame outside PyTorch
  std::string function;
  std::vector<std::string> frames;  // outermost first, with PyTorch's own folded

  bool operator<(const Stack& other) const { return frames < other.frames; }
};

Stack read_stack(const Fields& fields);

// Ranks by where they are.
using RanksByStack = std::map<Stack, Ranks>;

// The stacks that have frames. Those of the ranks in `first` come first.
std::vector<SharedStack> shared_stacks(const RanksByStack& by_stack, const Ranks& first);

}  // namespace shardcheck::torch
