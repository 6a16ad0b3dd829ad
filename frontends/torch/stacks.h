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
class StackRows {
 public:
  void add(GlobalRank rank, const Stack& stack);
  // One row a frame. Stacks of the ranks in `first` come first; at most `most` stacks are shown.
  std::vector<Detail> rows(const Ranks& first, std::size_t most) const;

 private:
  std::map<Stack, Ranks> ranks_;
};

}  // namespace shardcheck::torch
