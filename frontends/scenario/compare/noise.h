// Draws of the oracle's own rounding error, from which tolerances are made.
#pragma once

#include "base/random.h"
#include "core/job/reference.h"

namespace shardcheck {

// Where a few roundings dominate, as in a tiny or ill-conditioned model, one draw can be far too
// small by luck. A value is called wrong only after this many.
constexpr std::size_t kDraws = 8;

// The input of a later draw: each element moved by about one rounding.
inline TensorSet jittered(TensorSet tensors, DType dtype, std::size_t draw) {
  const RandomStream jitter(draw);
  std::int64_t drawn = 0;
  for (Values& values : tensors) {
    for (double& value : values) {
      value *= 1 + 2 * unit_roundoff(dtype) * jitter.at(drawn++).symmetric();
    }
  }
  return tensors;
}

}  // namespace shardcheck
