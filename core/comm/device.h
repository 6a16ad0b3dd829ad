// The maths that a rank can ask of its accelerator. Tensors are flat; each call gives the shapes.
// Operands may differ in type. A call computes in fp64 if any operand is fp64 and in fp32
// otherwise, and rounds once, when it stores.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "core/comm/tensor.h"

namespace shardcheck {

struct Extent {
  std::int64_t rows = 1;
  std::int64_t cols = 1;
  std::int64_t size() const { return rows * cols; }
};

// Element (row, col) is at row * row_stride + col * col_stride. A stride of 0 broadcasts.
struct Strided {
  Tensor tensor;
  std::int64_t row_stride = 0;
  std::int64_t col_stride = 1;
};

inline Strided by_rows(const Tensor& tensor, std::int64_t cols) { return {tensor, cols, 1}; }
inline Strided transposed(const Strided& m) { return {m.tensor, m.col_stride, m.row_stride}; }
inline Strided one_per_row(const Tensor& tensor) { return {tensor, 1, 0}; }
inline Strided one_per_col(const Tensor& tensor) { return {tensor, 0, 1}; }

// out = f(a, b) with constants alpha, beta and gamma.
enum class Formula : std::uint8_t {
  kFill,           // alpha
  kScale,          // alpha a
  kSum,            // alpha a + beta b
  kProduct,        // alpha a b
  kQuotient,       // a / b
  kMaximum,        // max(a, b)
  kSquare,         // a^2 + alpha
  kAddSquare,      // alpha a + beta b^2
  kOverRoot,       // a / (alpha sqrt(max(b, gamma)) + beta)
  kExpDifference,  // exp(a - b)
  kLogPlus,        // log(a) + b
  kGelu,           // gelu(a)
  kGeluBackward,   // gelu'(a) b
};
constexpr std::size_t kFormulaCount = static_cast<std::size_t>(Formula::kGeluBackward) + 1;

struct Elementwise {
  Formula formula = Formula::kScale;
  double alpha = 1;
  double beta = 1;
  double gamma = 0;
};

enum class Reduction : std::uint8_t { kSum, kSumOfSquares, kMax, kCountNonFinite };

// Formulas over the whole of each row.
enum class RowFormula : std::uint8_t {
  kSoftmax,            // of a
  kCausalSoftmax,      // row r sees columns up to r mod cols
  kSoftmaxBackward,    // a: the softmax; b: its gradient
  kNormalize,          // (a - mean) / sqrt(variance + kLayerNormEpsilon)
  kNormalizeBackward,  // a: the input; b: the output's gradient
  kRanking,            // each element's place in descending order, from 0; ties go to the left
};

// A two-level batch of matrices, such as (sequence, head). One of the matrix's strides is 1.
struct Matrices {
  Strided matrix;
  std::int64_t outer_stride = 0;
  std::int64_t inner_stride = 0;
};

struct ProductShape {
  std::int64_t rows = 0;
  std::int64_t cols = 0;
  std::int64_t depth = 0;
  std::int64_t outer = 1;
  std::int64_t inner = 1;
};

class Device {
 public:
  virtual ~Device() = default;

  // Filled with zeros.
  virtual Tensor allocate(std::int64_t size, DType dtype) = 0;
  // For the output of a call that writes every element.
  virtual Tensor allocate_output(std::int64_t size, DType dtype) { return allocate(size, dtype); }
  virtual void upload(std::span<const double> values, const Tensor& out) = 0;
  virtual std::vector<double> download(const Tensor& tensor) = 0;

  // `out` may be `a` or `b`. Operands that the formula does not use are left undefined.
  virtual void map(const Elementwise& f, Extent extent, const Strided& a, const Strided& b,
                   const Strided& out) = 0;
  // One result for each row of `a`.
  virtual void reduce_rows(Reduction reduction, Extent extent, const Strided& a,
                           const Tensor& out) = 0;
  // Operands are dense, and `out` is neither input.
  virtual void map_rows(RowFormula formula, Extent extent, const Tensor& a, const Tensor& b,
                        const Tensor& out) = 0;
  // out = alpha a b, where `a` is rows x depth. All three have one type; out's col_stride is 1.
  virtual void multiply(const ProductShape& shape, double alpha, const Matrices& a,
                        const Matrices& b, const Matrices& out) = 0;

  // out[i] = table[rows[i]], or zeros where rows[i] is negative.
  virtual void gather_rows(const Tensor& table, std::span<const std::int64_t> rows,
                           std::int64_t cols, const Tensor& out) = 0;
  // table[rows[i]] += values[i], in order of i; a negative row is passed over.
  virtual void scatter_add_rows(const Tensor& values, std::span<const std::int64_t> rows,
                                std::int64_t cols, const Tensor& table) = 0;
};

}  // namespace shardcheck
