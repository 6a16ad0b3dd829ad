// CudaDevice::multiply, apart because it alone needs cuBLAS.
#include <cublas_v2.h>
#include <fmt/core.h>

#include <cstdio>
#include <stdexcept>
#include <utility>

#include "kernels/operands.h"
#include "real/cuda/cuda_device.h"

namespace shardcheck::real {
namespace {

void check_blas(cublasStatus_t status, const char* call) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  throw std::runtime_error(fmt::format("{} failed: {}", call, cublasGetStatusString(status)));
}

int as_dimension(std::int64_t size) {
  if (std::in_range<int>(size)) return static_cast<int>(size);
  throw std::length_error(fmt::format("cuBLAS cannot take a dimension of {}", size));
}

cudaDataType blas_type(DType dtype) {
  constexpr std::array kTypes{CUDA_R_64F, CUDA_R_32F, CUDA_R_16BF, CUDA_R_16F};
  if (dtype <= DType::kFp16) return kTypes[static_cast<std::size_t>(dtype)];
  throw std::invalid_argument(fmt::format("there is no product of {}", name_of(dtype)));
}

// cuBLAS is column-major, so it sees a matrix that is stored by rows as its transpose.
struct BlasOperand {
  BlasOperand(const Matrices& batch, Extent extent, const ProductShape& shape, Access access)
      : first(reach(batch, extent, shape).access(access)),
        outer_bytes(batch.outer_stride * size_of(batch.matrix.tensor.dtype())),
        inner_stride(batch.inner_stride) {
    const Strided& matrix = batch.matrix;
    const bool by_rows = matrix.col_stride == 1;
    transposition = by_rows ? CUBLAS_OP_N : CUBLAS_OP_T;
    const auto [lines, length] =
        by_rows ? std::pair{extent.rows, extent.cols} : std::pair{extent.cols, extent.rows};
    // A lone line may have any stride, but cuBLAS still checks it against the line's length.
    leading = as_dimension(lines == 1 ? length : by_rows ? matrix.row_stride : matrix.col_stride);
  }

  std::byte* at(std::int64_t outer) const { return first + outer * outer_bytes; }

  std::byte* first;
  std::size_t outer_bytes;
  std::int64_t inner_stride;
  cublasOperation_t transposition;
  int leading;
};

// Computes the transpose of `out` as the transpose of `b` times that of `a`.
template <class T>
void multiply_batches(cublasHandle_t blas, const ProductShape& shape, T alpha, const Matrices& a,
                      const Matrices& b, const Matrices& out) {
  const BlasOperand left(b, {shape.depth, shape.cols}, shape, Access::kRead);
  const BlasOperand right(a, {shape.rows, shape.depth}, shape, Access::kRead);
  const BlasOperand result(out, {shape.rows, shape.cols}, shape, Access::kWrite);
  const cudaDataType type = blas_type(out.matrix.tensor.dtype());
  const T beta = 0;
  for (std::int64_t outer = 0; outer < shape.outer; ++outer) {
    check_blas(cublasGemmStridedBatchedEx(
                   blas, left.transposition, right.transposition, as_dimension(shape.cols),
                   as_dimension(shape.rows), as_dimension(shape.depth), &alpha, left.at(outer),
                   type, left.leading, left.inner_stride, right.at(outer), type, right.leading,
                   right.inner_stride, &beta, result.at(outer), type, result.leading,
                   result.inner_stride, as_dimension(shape.inner),
                   std::is_same_v<T, double> ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F,
                   CUBLAS_GEMM_DEFAULT),
               "cublasGemmStridedBatchedEx");
  }
}

}  // namespace

std::shared_ptr<cublasContext> make_blas_handle(const Stream& stream) {
  cublasHandle_t made = nullptr;
  check_blas(cublasCreate(&made), "cublasCreate");
  std::shared_ptr<cublasContext> handle(made, [](cublasHandle_t own) {
    const cublasStatus_t status = cublasDestroy(own);
    if (status == CUBLAS_STATUS_SUCCESS) return;
    std::fprintf(stderr, "shardcheck: cublasDestroy failed: %s\n", cublasGetStatusString(status));
  });
  check_blas(cublasSetStream(made, stream.get()), "cublasSetStream");
  // A product rounds once: no TF32, which is off unless asked for, and no 16-bit partial sums.
  check_blas(cublasSetMathMode(made, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION),
             "cublasSetMathMode");
  return handle;
}

void CudaDevice::multiply(const ProductShape& shape, double alpha, const Matrices& a,
                          const Matrices& b, const Matrices& out) {
  if (shape.rows * shape.cols * shape.outer * shape.inner == 0) return;
  const Tensor& product = out.matrix.tensor;
  if (shape.depth == 0) {
    for (std::int64_t index = 0; index < shape.outer * shape.inner; ++index) {
      const std::int64_t start =
          index / shape.inner * out.outer_stride + index % shape.inner * out.inner_stride;
      map({Formula::kFill, 0}, {shape.rows, shape.cols}, {}, {},
          by_rows(product.slice(start, product.size() - start), out.matrix.row_stride));
    }
    return;
  }
  if (a.matrix.tensor.dtype() != product.dtype() || b.matrix.tensor.dtype() != product.dtype()) {
    throw std::invalid_argument("the operands of a product differ in type");
  }
  if (product.dtype() == DType::kFp64) {
    return multiply_batches(blas_.get(), shape, alpha, a, b, out);
  }
  multiply_batches(blas_.get(), shape, static_cast<float>(alpha), a, b, out);
}

}  // namespace shardcheck::real
