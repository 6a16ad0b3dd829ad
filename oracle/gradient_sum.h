#pragma once

#include <algorithm>
#include <cmath>
#include <span>
#include <utility>
#include <vector>

#include "core/reference.h"

namespace shardcheck::oracle {

// Adds up the weight gradients of microbatches, in fp64.
class GradientSum {
 public:
  explicit GradientSum(const std::vector<Parameter>& parameters) {
    for (const Parameter& parameter : parameters) {
      sums_.emplace_back(parameter.trainable ? parameter.size() : 0);
    }
    magnitudes_ = sums_;
  }

  void add(std::size_t parameter, std::span<const double> summand) {
    Values& sum = sums_[parameter];
    Values& magnitude = magnitudes_[parameter];
    for (std::size_t i = 0; i < summand.size(); ++i) {
      sum[i] += summand[i];
      magnitude[i] += std::abs(summand[i]);
    }
  }

  // Fills in `values` and `summand_size`.
  Gradients unscaled(double backward_scale) && {
    Gradients result{.values = std::move(sums_)};
    for (Values& sum : result.values) {
      for (double& element : sum) element /= backward_scale;
    }
    for (const Values& magnitude : magnitudes_) {
      const double largest = magnitude.empty() ? 0 : std::ranges::max(magnitude);
      result.summand_size.push_back(largest / backward_scale);
    }
    return result;
  }

 private:
  TensorSet sums_;
  TensorSet magnitudes_;
};

}  // namespace shardcheck::oracle
