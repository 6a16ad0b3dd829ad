// 16-bit floats as storage types, for host and GPU code alike. Arithmetic is done in float.
#pragma once

#include <cstdint>
#include <cstring>

#ifdef __CUDACC__
#define SHARDCHECK_HOST_DEVICE __host__ __device__
#else
#define SHARDCHECK_HOST_DEVICE
#endif

namespace shardcheck {

SHARDCHECK_HOST_DEVICE inline std::uint32_t bits_of(float value) {
  std::uint32_t bits = 0;
  std::memcpy(&bits, &value, sizeof bits);
  return bits;
}

SHARDCHECK_HOST_DEVICE inline float float_from_bits(std::uint32_t bits) {
  float value = 0;
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

class BFloat16 {
 public:
  BFloat16() = default;
  // Rounds to nearest, ties to even.
  SHARDCHECK_HOST_DEVICE explicit BFloat16(float value) {
    const std::uint32_t bits = bits_of(value);
    const bool is_nan = (bits & 0x7fffffffU) > 0x7f800000U;
    const std::uint32_t rounded = is_nan ? 0x7fc00000U : bits + 0x7fffU + ((bits >> 16U) & 1U);
    bits_ = static_cast<std::uint16_t>(rounded >> 16U);
  }
  SHARDCHECK_HOST_DEVICE operator float() const {  // NOLINT(google-explicit-constructor): exact
    return float_from_bits(static_cast<std::uint32_t>(bits_) << 16U);
  }

 private:
  std::uint16_t bits_ = 0;
};

class Float16 {
 public:
  Float16() = default;
  // Rounds to nearest, ties to even.
  SHARDCHECK_HOST_DEVICE explicit Float16(float value) {
    const std::uint32_t size = bits_of(value) & 0x7fffffffU;
    std::uint32_t half = 0;
    if (size >= kOverflow) {
      half = size > 0x7f800000U ? 0x7e00U : 0x7c00U;
    } else if (size < kSmallestNormal) {
      // Floats near 0.5 are spaced as fp16 subnormals are, so this addition does the rounding.
      half = bits_of(float_from_bits(size) + 0.5F) - bits_of(0.5F);
    } else {
      half = (size - kBiasGap + 0xfffU + ((size >> 13U) & 1U)) >> 13U;
    }
    bits_ = static_cast<std::uint16_t>(half | ((bits_of(value) >> 16U) & 0x8000U));
  }
  SHARDCHECK_HOST_DEVICE operator float() const {  // NOLINT(google-explicit-constructor): exact
    const std::uint32_t size = bits_ & 0x7fffU;
    std::uint32_t wide = (size << 13U) + kBiasGap;
    if (size >= 0x7c00U) wide |= 0x7f800000U;
    if (size < 0x400U) wide = bits_of(static_cast<float>(size) * 0x1p-24F);
    return float_from_bits(wide | ((bits_ & 0x8000U) << 16U));
  }

 private:
  static constexpr std::uint32_t kBiasGap = (127U - 15U) << 23U;
  static constexpr std::uint32_t kSmallestNormal = (127U - 14U) << 23U;
  static constexpr std::uint32_t kOverflow = (127U + 16U) << 23U;

  std::uint16_t bits_ = 0;
};

}  // namespace shardcheck
