#pragma once

#include "core/comm/device.h"

namespace shardcheck {

// Tensors in host memory. It has no state, so ranks may share one.
class CpuDevice : public Device {
 public:
  Tensor allocate(std::int64_t size, DType dtype) override { return Tensor::on_host(size, dtype); }
  Tensor allocate_output(std::int64_t size, DType dtype) override {
    return Tensor::uninitialised_on_host(size, dtype);
  }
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
};

}  // namespace shardcheck
