#include "kernels/operands.h"

#include <fmt/core.h>

#include <stdexcept>

namespace shardcheck {

std::int64_t reach_of(const Matrices& operand, Extent extent, const ProductShape& shape) {
  if (extent.size() * shape.outer * shape.inner == 0) return 0;
  if (!operand.matrix.tensor.defined()) {
    throw std::out_of_range("a product reads a tensor that does not exist");
  }
  const std::int64_t last_matrix =
      (shape.outer - 1) * operand.outer_stride + (shape.inner - 1) * operand.inner_stride;
  return last_matrix + reach_of(operand.matrix, extent);
}

Tensor reach(const Strided& operand, Extent extent) {
  return operand.tensor.slice(0, reach_of(operand, extent));
}

Tensor reach(const Matrices& operand, Extent extent, const ProductShape& shape) {
  return operand.matrix.tensor.slice(0, reach_of(operand, extent, shape));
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

}  // namespace shardcheck
