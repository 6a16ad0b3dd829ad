#pragma once

#include <algorithm>
#include <cmath>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "base/vectors.h"
#include "core/job/reference.h"

namespace shardcheck::oracle {

// What some of a step's microbatches come to. Their weight gradients are added up in fp64.
class GradientSum {
 public:
  explicit GradientSum(const std::vector<Parameter>& parameters) {
    for (const Parameter& parameter : parameters) {
      sums_.emplace_back(parameter.trainable ? parameter.size() : 0);
    }
    magnitudes_ = sums_;
  }

  void add(std::size_t parameter, std::span<const double> summand) {
    vectorised([&] {
      Values& sum = sums_[parameter];
      Values& magnitude = magnitudes_[parameter];
      for (std::size_t i = 0; i < summand.size(); ++i) {
        sum[i] += summand[i];
        magnitude[i] += std::abs(summand[i]);
      }
    });
  }

  void add(const GradientSum& other) {
    if (loss && other.loss) *loss += *other.loss;
    peak = std::max(peak, other.peak);
    routing_regret = std::max(routing_regret, other.routing_regret);
    for (std::size_t p = 0; p < sums_.size(); ++p) {
      for (std::size_t i = 0; i < sums_[p].size(); ++i) {
        sums_[p][i] += other.sums_[p][i];
        magnitudes_[p][i] += other.magnitudes_[p][i];
      }
    }
  }

  Gradients unscaled(double backward_scale) && {
    Gradients result{
        .loss = loss, .values = std::move(sums_), .peak = peak, .routing_regret = routing_regret};
    for (Values& sum : result.values) {
      for (double& element : sum) element /= backward_scale;
    }
    for (const Values& magnitude : magnitudes_) {
      const double largest = magnitude.empty() ? 0 : std::ranges::max(magnitude);
      result.summand_size.push_back(largest / backward_scale);
    }
    return result;
  }

  std::optional<double> loss;
  double peak = 0;
  double routing_regret = 0;

 private:
  TensorSet sums_;
  TensorSet magnitudes_;
};

}  // namespace shardcheck::oracle
