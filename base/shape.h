#pragma once

#include <cstdint>
#include <functional>
#include <numeric>
#include <vector>

namespace shardcheck {

using Shape = std::vector<std::int64_t>;
using Values = std::vector<double>;  // row-major

inline std::int64_t element_count(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies<>());
}

}  // namespace shardcheck
