#include "kernels/operands.h"

#include <fmt/core.h>

#include <algorithm>
#include <stdexcept>

namespace shardcheck {
namespace {

std::int64_t span_of(const Strided& operand, Extent extent) {
  if (extent.size() == 0) return 0;
  return (extent.rows - 1) * operand.row_stride + (extent.cols - 1) * operand.col_stride + 1;
}

}  // namespace

Tensor reach(const Strided& operand, Extent extent) {
  if (!operand.tensor.defined()) return {};
  return operand.tensor.slice(0, span_of(operand, extent));
}

Tensor reach(const Matrices& operand, Extent extent, const ProductShape& shape) {
  if (extent.size() * shape.outer * shape.inner == 0) return operand.matrix.tensor.slice(0, 0);
  const std::int64_t last_matrix =
      (shape.outer - 1) * operand.outer_stride + (shape.inner - 1) * operand.inner_stride;
  return operand.matrix.tensor.slice(0, last_matrix + span_of(operand.matrix, extent));
}

void check_rows(const Tensor& table, std::span<const std::int64_t> rows, std::int64_t cols) {
  for (const std::int64_t row : rows) {
    if ((row + 1) * cols <= table.size()) continue;
    throw std::out_of_range(
        fmt::format("row {} lies outside a table of {} rows", row, table.size() / cols));
  }
}

void check_operands(Formula formula, const Strided& a, const Strided& b) {
  const bool reads_a = formula != Formula::kFill;
  const bool reads_b = reads_a && formula != Formula::kScale && formula != Formula::kSquare &&
                       formula != Formula::kGelu;
  if ((reads_a && !a.tensor.defined()) || (reads_b && !b.tensor.defined())) {
    throw std::invalid_argument("a formula reads a tensor that does not exist");
  }
}

bool needs_fp64(std::initializer_list<const Tensor*> operands) {
  return std::any_of(operands.begin(), operands.end(), [](const Tensor* operand) {
    return operand->defined() && operand->dtype() == DType::kFp64;
  });
}

}  // namespace shardcheck
