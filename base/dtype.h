#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "base/half.h"
#include "base/names.h"

namespace shardcheck {

enum class DType : std::uint8_t { kFp64, kFp32, kBf16, kFp16, kInt64, kInt32, kUint8 };
constexpr auto names_of(DType /*unused*/) {
  return std::array{"fp64", "fp32", "bf16", "fp16", "int64", "int32", "uint8"};
}

// Calls `visit` with a value of the C++ type that stores `dtype`.
template <class Visitor>
decltype(auto) with_element_type(DType dtype, Visitor&& visit) {
  switch (dtype) {
    case DType::kFp32:  // NOLINT(bugprone-branch-clone): the argument types differ
      return visit(float{});
    case DType::kBf16:
      return visit(BFloat16{});
    case DType::kFp16:
      return visit(Float16{});
    case DType::kInt64:  // NOLINT(bugprone-branch-clone)
      return visit(std::int64_t{});
    case DType::kInt32:
      return visit(std::int32_t{});
    case DType::kUint8:
      return visit(std::uint8_t{});
    case DType::kFp64:
      break;
  }
  return visit(double{});
}

constexpr std::size_t size_of(DType dtype) {
  constexpr std::array<std::uint8_t, 7> kBytes{8, 4, 2, 2, 8, 4, 1};
  return kBytes[static_cast<std::size_t>(dtype)];
}

constexpr bool is_half(DType dtype) { return dtype == DType::kBf16 || dtype == DType::kFp16; }

// The largest relative error of one rounding; 0 for integers.
constexpr double unit_roundoff(DType dtype) {
  constexpr std::array kRoundoff{0x1p-53, 0x1p-24, 0x1p-8, 0x1p-11, 0.0, 0.0, 0.0};
  return kRoundoff[static_cast<std::size_t>(dtype)];
}

// `value` as a buffer of `dtype` would hold it.
inline double round_to(DType dtype, double value) {
  return with_element_type(dtype, [value](auto element) {
    return static_cast<double>(static_cast<decltype(element)>(value));
  });
}

}  // namespace shardcheck
