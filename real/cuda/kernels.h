// What one GPU thread does in each kernel. Threads share no output, so there are no atomics and
// every run gives the same bits. T is the type to compute in: float or double.
#pragma once

#include <cuda_runtime_api.h>

#include <variant>

#include "kernels/formulas.h"

namespace shardcheck::real {

// Elements of any type. Null data reads as zeros.
struct Elements {
  void* data = nullptr;
  DType dtype = DType::kFp32;
  std::int64_t row_stride = 0;
  std::int64_t col_stride = 1;

  template <class T>
  SHARDCHECK_HOST_DEVICE T load(std::int64_t row, std::int64_t col) const {
    T value = 0;
    if (data != nullptr) visit(row, col, [&](auto& stored) { value = static_cast<T>(stored); });
    return value;
  }
  template <class T>
  SHARDCHECK_HOST_DEVICE void store(std::int64_t row, std::int64_t col, T value) const {
    visit(row, col, [&](auto& stored) {
      stored = static_cast<std::remove_reference_t<decltype(stored)>>(value);
    });
  }

  template <class Use>
  SHARDCHECK_HOST_DEVICE void visit(std::int64_t row, std::int64_t col, Use use) const {
    const std::int64_t at = row * row_stride + col * col_stride;
    if (dtype == DType::kFp64) use(static_cast<double*>(data)[at]);
    if (dtype == DType::kFp32) use(static_cast<float*>(data)[at]);
    if (dtype == DType::kBf16) use(static_cast<BFloat16*>(data)[at]);
    if (dtype == DType::kFp16) use(static_cast<Float16*>(data)[at]);
    if (dtype == DType::kInt64) use(static_cast<std::int64_t*>(data)[at]);
    if (dtype == DType::kInt32) use(static_cast<std::int32_t*>(data)[at]);
    if (dtype == DType::kUint8) use(static_cast<std::uint8_t*>(data)[at]);
  }
};

// A thread for each element.
template <class T>
struct MapKernel {
  Formula formula;
  Constants<T> constants;
  std::int64_t cols;
  Elements a;
  Elements b;
  Elements out;

  SHARDCHECK_HOST_DEVICE void operator()(std::int64_t index) const {
    const std::int64_t row = index / cols;
    const std::int64_t col = index % cols;
    out.store(row, col, evaluate(formula, constants, a.load<T>(row, col), b.load<T>(row, col)));
  }
};

// A thread for each row, here and in the next.
template <class T>
struct ReduceKernel {
  Reduction reduction;
  std::int64_t cols;
  const T* a;
  std::int64_t row_stride;
  std::int64_t col_stride;
  Elements out;

  SHARDCHECK_HOST_DEVICE void operator()(std::int64_t row) const {
    const T* first = cols == 0 ? nullptr : a + row * row_stride;
    out.store(0, row, static_cast<T>(reduce_row(reduction, first, cols, col_stride)));
  }
};

template <class T>
struct RowKernel {
  RowFormula formula;
  std::int64_t cols;
  const T* a;
  const T* b;
  T* out;

  SHARDCHECK_HOST_DEVICE void operator()(std::int64_t row) const {
    evaluate_row(formula, row, cols, a, b, out);
  }
};

// A thread for each element of `out`.
template <class T>
struct GatherKernel {
  const std::int64_t* rows;
  std::int64_t cols;
  Elements table;
  Elements out;

  SHARDCHECK_HOST_DEVICE void operator()(std::int64_t index) const {
    const std::int64_t row = rows[index / cols];
    out.store(0, index, row < 0 ? T(0) : table.load<T>(0, row * cols + index % cols));
  }
};

// A thread for each column, which adds its rows in order.
template <class T>
struct ScatterKernel {
  const std::int64_t* rows;
  Extent extent;
  Elements values;
  T* table;

  SHARDCHECK_HOST_DEVICE void operator()(std::int64_t col) const {
    for (std::int64_t i = 0; i < extent.rows; ++i) {
      if (rows[i] < 0) continue;
      table[rows[i] * extent.cols + col] += values.load<T>(0, i * extent.cols + col);
    }
  }
};

using Kernel =
    std::variant<MapKernel<float>, MapKernel<double>, ReduceKernel<float>, ReduceKernel<double>,
                 RowKernel<float>, RowKernel<double>, GatherKernel<float>, GatherKernel<double>,
                 ScatterKernel<float>, ScatterKernel<double>>;

// Runs `kernel` for each index below `threads`, which is positive.
cudaError_t launch_kernel(const Kernel& kernel, std::int64_t threads, cudaStream_t stream);

}  // namespace shardcheck::real
