// Eigen fixes its instructions when it is compiled, so the shapes that the oracle spends its time
// on get loops that can be vectorised at run time. They share nothing with the engine's.
#include "oracle/product.h"

#include "base/vectors.h"

namespace shardcheck::oracle {
namespace {

constexpr Index kBlockRows = 4;
constexpr Index kBlockCols = 8;

// Four doubles, which may lie anywhere in a matrix.
using Quad [[gnu::vector_size(32), gnu::aligned(8), gnu::may_alias]] = double;

// A block of the result is the sum, over k, of the outer product of a's column and b's row.
template <Index kRows, class Left>
void multiply_block(const Left& a, const MatrixView& b, Index top, Index left, Matrix& result) {
  Quad block[kRows][2] = {};
  for (Index k = 0; k < b.rows(); ++k) {
    const Quad* b_row = reinterpret_cast<const Quad*>(b.data() + k * b.outerStride() + left);
#pragma GCC unroll 4
    for (Index i = 0; i < kRows; ++i) {
      block[i][0] += a(top + i, k) * b_row[0];
      block[i][1] += a(top + i, k) * b_row[1];
    }
  }
  double* corner = &result(top, left);
  const Index stride = result.cols();
#pragma GCC unroll 4
  for (Index i = 0; i < kRows; ++i) {
    Quad* result_row = reinterpret_cast<Quad*>(corner + i * stride);
    result_row[0] = block[i][0];
    result_row[1] = block[i][1];
  }
}

template <class Left>
Matrix multiply(const Left& a, const MatrixView& b) {
  if (b.cols() % kBlockCols != 0) return a * b;
  Matrix result(a.rows(), b.cols());
  vectorised([&] {
    for (Index left = 0; left < b.cols(); left += kBlockCols) {
      Index top = 0;
      for (; top + kBlockRows <= a.rows(); top += kBlockRows) {
        multiply_block<kBlockRows>(a, b, top, left, result);
      }
      for (; top < a.rows(); ++top) multiply_block<1>(a, b, top, left, result);
    }
  });
  return result;
}

}  // namespace

Matrix product(const MatrixView& a, const MatrixView& b) { return multiply(a, b); }

Matrix product_abt(const MatrixView& a, const MatrixView& b) {
  return multiply(a, Matrix(b.transpose()));
}

Matrix product_atb(const MatrixView& a, const MatrixView& b) { return multiply(a.transpose(), b); }

}  // namespace shardcheck::oracle
