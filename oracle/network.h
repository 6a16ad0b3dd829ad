#pragma once

#include <cstdint>
#include <vector>

#include "oracle/gradient_sum.h"

namespace shardcheck::oracle {

// The transformer's forward and backward passes over `query.microbatches`, which must be set.
// `labelled_tokens`, the divisor of the loss, counts the whole step.
GradientSum network_gradients(const Job& job, const std::vector<Parameter>& parameters,
                              const TensorSet& weights, const GradientQuery& query,
                              std::int64_t labelled_tokens);

}  // namespace shardcheck::oracle
