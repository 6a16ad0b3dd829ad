#pragma once

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/job/inputs.h"
#include "core/job/reference.h"

namespace shardcheck {

inline TensorSet seeded_weights(const Job& job) {
  TensorSet weights;
  for (const Parameter& parameter : list_parameters(job)) {
    const SeededTensor seeded = initial_weights(job, parameter);
    Values& tensor = weights.emplace_back();
    for (std::int64_t i = 0; i < parameter.size(); ++i) tensor.push_back(seeded[i]);
  }
  return weights;
}

inline OptimizerStates zero_states(const Job& job) {
  OptimizerStates states;
  for (const Parameter& parameter : list_parameters(job)) {
    std::vector<Values>& own = states.emplace_back();
    for (const StateSpec& spec : list_states(job.optimizer, parameter)) {
      own.emplace_back(element_count(spec.shape));
    }
  }
  return states;
}

inline Values joined(const TensorSet& tensors) {
  Values all;
  for (const Values& tensor : tensors) all.insert(all.end(), tensor.begin(), tensor.end());
  return all;
}

// The largest difference over the largest expected magnitude, or over `scale` if that is more.
inline double relative_gap(const Values& actual, const Values& expected, double scale = 0) {
  double gap = 0;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    const double difference = std::abs(actual.at(i) - expected[i]);
    if (std::isnan(difference)) return std::numeric_limits<double>::infinity();
    gap = std::max(gap, difference);
    scale = std::max(scale, std::abs(expected[i]));
  }
  return gap == 0 ? 0 : gap / scale;
}

}  // namespace shardcheck
