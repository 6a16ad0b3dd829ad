// What the comparison asks of a single-device run. Every method is a pure function, so that each
// phase of a distributed run can be checked from that run's own inputs.
#pragma once

#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "core/job/parameters.h"

namespace shardcheck {

// One whole tensor for each entry of list_parameters(). A frozen parameter's gradient is empty.
using TensorSet = std::vector<Values>;

// [parameter][entry of list_states()]
using OptimizerStates = std::vector<std::vector<Values>>;

// (global microbatch, layer) -> the chosen experts, tokens x top_k.
using Routing = std::map<std::pair<int, int>, std::vector<int>>;

struct GradientQuery {
  int step = 1;
  // Global microbatches [first, second) alone, still divided by the whole step's token count.
  std::optional<std::pair<int, int>> microbatches;
  // Every activation, and each microbatch's weight gradient, is rounded to `working`; the
  // softmax and loss of the head, to `master`. Microbatches are always summed in fp64.
  Precision rounding = kWidePrecision;
  // The backward pass carries this factor, which decides what underflows. Results are without it.
  double backward_scale = 1;
  // Choices to follow in place of the reference's own.
  const Routing* routing = nullptr;
};

struct Gradients {
  std::optional<double> loss;  // none in an optimizer-only job
  TensorSet values;
  // For each parameter, the largest element of the sum over microbatches of |gradient|: the size
  // of the partial sums, whose rounding a reduction adds.
  std::vector<double> summand_size;
  // The largest magnitude that any activation, activation gradient or microbatch weight gradient
  // had in `working`, with backward_scale, before rounding.
  double peak = 0;
  // With GradientQuery::routing: the most by which the probability of an allowed expert that was
  // passed over exceeds that of one chosen. Infinite for a choice that is not allowed.
  double routing_regret = 0;
};

// The scaler's state is a function of the overflows so far.
using OverflowHistory = std::vector<bool>;

class Reference {
 public:
  virtual ~Reference() = default;

  virtual Gradients gradients(const TensorSet& weights, const GradientQuery& query) const = 0;
  virtual double norm(const TensorSet& gradients) const = 0;
  virtual TensorSet clip(TensorSet gradients, double norm) const = 0;
  // Applies update number `count` (from 1; skipped steps do not count), computing in
  // `arithmetic`, which is fp64 or fp32.
  virtual void update(const TensorSet& gradients, int count, DType arithmetic, TensorSet& weights,
                      OptimizerStates& states) const = 0;
  // The loss scale of the step that follows these.
  virtual double loss_scale(const OverflowHistory& overflows) const = 0;
};

}  // namespace shardcheck
