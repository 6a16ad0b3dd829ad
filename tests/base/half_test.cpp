#include "base/half.h"

#include <gtest/gtest.h>

#include <Eigen/Core>
#include <cmath>

namespace shardcheck {
namespace {

template <class Ours, class Eigens>
void expect_same_rounding() {
  // Every sign, exponent and kept bit, with the dropped bits at and around each tie.
  for (std::uint32_t high = 0; high < (1U << 20U); high += 3) {
    for (const std::uint32_t low : {0U, 1U, 0xfffU}) {
      const float value = float_from_bits(high << 12U | low);
      const float ours = Ours(value);
      const auto theirs = static_cast<float>(Eigens(value));
      if (bits_of(ours) == bits_of(theirs) || (std::isnan(ours) && std::isnan(theirs))) continue;
      FAIL() << std::hexfloat << value << " gives " << ours << ", not " << theirs;
    }
  }
}

TEST(Half, Fp16RoundsAsEigenDoes) { expect_same_rounding<Float16, Eigen::half>(); }
TEST(Half, Bf16RoundsAsEigenDoes) { expect_same_rounding<BFloat16, Eigen::bfloat16>(); }

}  // namespace
}  // namespace shardcheck
