// Python stacks, and their place in a finding.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "core/record/finding.h"
#include "frontends/torch/message.h"

namespace shardcheck::torch {

struct Stack {
  std::string site;                 // "train.py:12": the innermost frame of the user's own files
  std::string subject;              // its function, or the line of a framework beneath it
  std::vector<std::string> frames;  // outermost first, with those of libraries folded
  bool is_guarded = false;          // by a test of the rank

  bool operator<(const Stack& other) const { return frames < other.frames; }
};

Stack read_stack(const Fields& fields);

// Where in its script a rank sent a message.
struct Origin {
  GlobalRank rank;
  int step = 0;
  int batch = 0;  // of the loader that it is going through, from 1
  int thread = 0;
  const Stack* stack = nullptr;

  Label label() const { return {step, stack->site, stack->subject}; }
  calls::Spot spot() const { return {step, stack->site, stack->subject}; }
};

// Ranks by where they are.
using RanksByStack = std::map<Stack, Ranks>;

// The stacks that have frames. Those of the ranks in `first` come first.
std::vector<SharedStack> shared_stacks(const RanksByStack& by_stack, const Ranks& first);

}  // namespace shardcheck::torch
