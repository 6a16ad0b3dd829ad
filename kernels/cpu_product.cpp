// CpuDevice::multiply, apart because it alone needs Eigen.
#include <Eigen/Core>

#include "kernels/cpu_device.h"
#include "kernels/host_buffer.h"
#include "kernels/operands.h"

namespace shardcheck {
namespace {

template <class T, int kOrder>
using MatrixMap = Eigen::Map<Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, kOrder>,
                             Eigen::Unaligned, Eigen::OuterStride<>>;

template <class T, class Visitor>
void with_matrix(T* data, const Strided& layout, Extent extent, Visitor visit) {
  if (layout.col_stride == 1) {
    return visit(MatrixMap<T, Eigen::RowMajor>(data, extent.rows, extent.cols,
                                               Eigen::OuterStride<>(layout.row_stride)));
  }
  visit(MatrixMap<T, Eigen::ColMajor>(data, extent.rows, extent.cols,
                                      Eigen::OuterStride<>(layout.col_stride)));
}

template <class T>
void multiply_as(const ProductShape& shape, T alpha, const Matrices& a, const Matrices& b,
                 const Matrices& out) {
  const Extent left_extent{shape.rows, shape.depth};
  const Extent right_extent{shape.depth, shape.cols};
  const HostBuffer<T> left(reach(a, left_extent, shape), Access::kRead);
  const HostBuffer<T> right(reach(b, right_extent, shape), Access::kRead);
  const HostBuffer<T> result(reach(out, {shape.rows, shape.cols}, shape), Access::kWrite);
  for (std::int64_t index = 0; index < shape.outer * shape.inner; ++index) {
    const auto start = [&](const HostBuffer<T>& buffer, const Matrices& batch) {
      return buffer.data() + index / shape.inner * batch.outer_stride +
             index % shape.inner * batch.inner_stride;
    };
    MatrixMap<T, Eigen::RowMajor> product(start(result, out), shape.rows, shape.cols,
                                          Eigen::OuterStride<>(out.matrix.row_stride));
    product.setZero();
    if (shape.depth == 0) continue;
    with_matrix(start(left, a), a.matrix, left_extent, [&](const auto& first) {
      with_matrix(start(right, b), b.matrix, right_extent,
                  [&](const auto& second) { product.noalias() += alpha * (first * second); });
    });
  }
  result.store();
}

}  // namespace

void CpuDevice::multiply(const ProductShape& shape, double alpha, const Matrices& a,
                         const Matrices& b, const Matrices& out) {
  if (shape.rows * shape.cols == 0) return;
  if (needs_fp64({&a.matrix.tensor, &b.matrix.tensor, &out.matrix.tensor})) {
    return multiply_as(shape, alpha, a, b, out);
  }
  multiply_as(shape, static_cast<float>(alpha), a, b, out);
}

}  // namespace shardcheck
