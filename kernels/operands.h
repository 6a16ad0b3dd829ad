// Checks that every Device makes before it touches memory. A planted fault can hand a kernel a
// buffer of the wrong size; that must fail the rank, not the process.
#pragma once

#include <initializer_list>
#include <span>

#include "core/device.h"

namespace shardcheck {

// The leading part of the tensor that the operand reaches. Throws std::out_of_range if the tensor
// is too short. An undefined operand stays undefined.
Tensor reach(const Strided& operand, Extent extent);
Tensor reach(const Matrices& operand, Extent extent, const ProductShape& shape);

// Throws std::out_of_range unless each of `rows` is negative or a row of `table`.
void check_rows(const Tensor& table, std::span<const std::int64_t> rows, std::int64_t cols);

// Throws std::invalid_argument unless a formula has the operands that it reads.
void check_operands(Formula formula, const Strided& a, const Strided& b);

// Whether a call with these operands computes in fp64.
bool needs_fp64(std::initializer_list<const Tensor*> operands);

}  // namespace shardcheck
