#pragma once

#include "core/comm/device.h"
#include "real/cuda/kernels.h"
#include "real/cuda/runtime.h"

struct cublasContext;

namespace shardcheck::real {

// Tensors on one GPU, and all maths on one stream. Memory too is taken and freed in that stream's
// order, since cudaFree would wait for every NCCL kernel, and so for other ranks.
class CudaDevice final : public Device {
 public:
  // Also makes `gpu` the calling thread's current one.
  explicit CudaDevice(int gpu);

  const Stream& stream() const { return stream_; }
  // In the stream's order. The two may overlap.
  void copy(const Tensor& source, const Tensor& target);

  Tensor allocate(std::int64_t size, DType dtype) override;
  void upload(std::span<const double> values, const Tensor& out) override;
  std::vector<double> download(const Tensor& tensor) override;
  void map(const Elementwise& f, Extent extent, const Strided& a, const Strided& b,
           const Strided& out) override;
  void reduce_rows(Reduction reduction, Extent extent, const Strided& a,
                   const Tensor& out) override;
  void map_rows(RowFormula formula, Extent extent, const Tensor& a, const Tensor& b,
                const Tensor& out) override;
  void multiply(const ProductShape& shape, double alpha, const Matrices& a, const Matrices& b,
                const Matrices& out) override;
  void gather_rows(const Tensor& table, std::span<const std::int64_t> rows, std::int64_t cols,
                   const Tensor& out) override;
  void scatter_add_rows(const Tensor& values, std::span<const std::int64_t> rows, std::int64_t cols,
                        const Tensor& table) override;

 private:
  void launch(const Kernel& kernel, std::int64_t threads);
  Tensor from_host(const void* values, std::int64_t size, DType dtype);
  // `tensor` itself if it has that type, or is undefined; otherwise a converted copy.
  Tensor as_type(const Tensor& tensor, DType dtype);
  // Does nothing if the two are one.
  void convert(const Tensor& source, const Tensor& target);

  Stream stream_;
  std::shared_ptr<cublasContext> blas_;
};

// Throws std::runtime_error if cuBLAS cannot start.
std::shared_ptr<cublasContext> make_blas_handle(const Stream& stream);

// Device-to-device, in the order of `stream`. The two may not overlap.
void copy_on(const Stream& stream, const Tensor& source, const Tensor& target);

}  // namespace shardcheck::real
