#include "oracle/rounding.h"

#include <Eigen/Core>
#include <algorithm>

#include "base/vectors.h"

namespace shardcheck::oracle {
namespace {

// By way of float, as on a GPU, where half-precision results leave an fp32 accumulator.
template <class Narrow>
void narrow_to(std::span<double> values) {
  const double largest = static_cast<float>(Eigen::NumTraits<Narrow>::highest());
  for (double& value : values) {
    const auto single = static_cast<float>(std::clamp(value, -largest, largest));
    value = static_cast<float>(Narrow(single));
  }
}

}  // namespace

void Rounder::round(std::span<double> values) {
  if (dtype_ == DType::kFp64) return;
  peak_ = std::max(peak_, largest_magnitude_by(values.size(), [&](auto i) { return values[i]; }));
  if (dtype_ == DType::kFp32) narrow_to<float>(values);
  if (dtype_ == DType::kBf16) narrow_to<Eigen::bfloat16>(values);
  if (dtype_ == DType::kFp16) narrow_to<Eigen::half>(values);
}

}  // namespace shardcheck::oracle
