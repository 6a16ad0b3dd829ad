// Patterns that need the job: which replica spoilt a gradient, and what a wrong norm counted.
#pragma once

#include "check/values/patterns.h"
#include "core/record/finding.h"

namespace shardcheck {

struct Cause {
  std::string text;  // empty if nothing fits
  std::string site;
  Ranks suspects;
};

struct GradientSource {
  const Reference& reference;
  const TensorSet& weights;
  GradientQuery query;
};

// Fits the error to the contribution of one replica, or of one microbatch of every replica.
Cause explain_gradient(const Departure& departure, int parameter, const GradientSource& source,
                       const Placement& placement);

// `gradients` are the run's own, already checked.
Cause explain_norm(const Departure& departure, const TensorSet& gradients,
                   const Placement& placement);

}  // namespace shardcheck
