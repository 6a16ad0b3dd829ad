// Checks that every Device makes before it touches memory. A planted fault can hand a kernel a
// buffer of the wrong size; that must fail the rank, not the process.
#pragma once

#include <algorithm>
#include <initializer_list>
#include <span>

#include "core/comm/device.h"

namespace shardcheck {

// How many leading elements of its tensor the operand reaches; none if it is undefined.
inline std::int64_t reach_of(const Strided& operand, Extent extent) {
  if (!operand.tensor.defined() || extent.size() == 0) return 0;
  return (extent.rows - 1) * operand.row_stride + (extent.cols - 1) * operand.col_stride + 1;
}
std::int64_t reach_of(const Matrices& operand, Extent extent, const ProductShape& shape);

// Those elements. Throws std::out_of_range if the tensor is too short.
Tensor reach(const Strided& operand, Extent extent);
Tensor reach(const Matrices& operand, Extent extent, const ProductShape& shape);

// Throws std::out_of_range unless each of `rows` is negative or a row of `table`.
void check_rows(const Tensor& table, std::span<const std::int64_t> rows, std::int64_t cols);

// Throws std::invalid_argument unless a formula has the operands that it reads.
void check_operands(Formula formula, const Strided& a, const Strided& b);

// Whether a call with these operands computes in fp64.
inline bool needs_fp64(std::initializer_list<const Tensor*> operands) {
  return std::any_of(operands.begin(), operands.end(), [](const Tensor* operand) {
    return operand->defined() && operand->dtype() == DType::kFp64;
  });
}

// Calls `kernel` with a value of the type that such a call computes in.
template <class Kernel>
void in_compute_type(std::initializer_list<const Tensor*> operands, Kernel kernel) {
  if (needs_fp64(operands)) return kernel(double{});
  kernel(float{});
}

}  // namespace shardcheck
