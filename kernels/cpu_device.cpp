#include "kernels/cpu_device.h"

#include <algorithm>
#include <array>
#include <utility>

#include "kernels/formulas.h"
#include "kernels/host_buffer.h"
#include "kernels/operands.h"

namespace shardcheck {
namespace {

template <class Kernel>
void in_compute_type(std::initializer_list<const Tensor*> operands, Kernel kernel) {
  if (needs_fp64(operands)) return kernel(double{});
  kernel(float{});
}

template <class T>
struct Cursor {
  T* data;
  std::int64_t row_stride;
  std::int64_t col_stride;

  T& at(std::int64_t row, std::int64_t col) const {
    return data[row * row_stride + col * col_stride];
  }
};

// One loop for each formula, so that the choice is made outside it.
template <class T, Formula kFormula>
void map_loop(const Constants<T>& constants, Extent extent, Cursor<T> a, Cursor<T> b,
              Cursor<T> out) {
  for (std::int64_t row = 0; row < extent.rows; ++row) {
    for (std::int64_t col = 0; col < extent.cols; ++col) {
      out.at(row, col) = evaluate(kFormula, constants, a.at(row, col), b.at(row, col));
    }
  }
}

template <class T, std::size_t... kIndex>
constexpr auto map_loops(std::index_sequence<kIndex...> /*unused*/) {
  return std::array{&map_loop<T, static_cast<Formula>(kIndex)>...};
}

}  // namespace

Tensor CpuDevice::allocate(std::int64_t size, DType dtype) { return Tensor::on_host(size, dtype); }

void CpuDevice::upload(std::span<const double> values, const Tensor& out) {
  const HostBuffer<double> buffer(out.slice(0, std::ssize(values)), Access::kWrite);
  std::copy(values.begin(), values.end(), buffer.data());
  buffer.store();
}

std::vector<double> CpuDevice::download(const Tensor& tensor) {
  const HostBuffer<double> buffer(tensor, Access::kRead);
  return {buffer.data(), buffer.data() + tensor.size()};
}

void CpuDevice::map(const Elementwise& f, Extent extent, const Strided& a, const Strided& b,
                    const Strided& out) {
  if (extent.size() == 0) return;
  check_operands(f.formula, a, b);
  in_compute_type({&a.tensor, &b.tensor, &out.tensor}, [&]<class T>(T unused) {
    const HostBuffer<T> first(reach(a, extent), Access::kRead);
    const HostBuffer<T> second(reach(b, extent), Access::kRead);
    const HostBuffer<T> result(reach(out, extent), Access::kWrite);
    const auto cursor = [&unused](const Strided& operand, const HostBuffer<T>& buffer) {
      if (!operand.tensor.defined()) return Cursor<T>{&unused, 0, 0};
      return Cursor<T>{buffer.data(), operand.row_stride, operand.col_stride};
    };
    constexpr std::size_t kFormulas = static_cast<std::size_t>(Formula::kGeluBackward) + 1;
    static constexpr auto kLoops = map_loops<T>(std::make_index_sequence<kFormulas>{});
    kLoops[static_cast<std::size_t>(f.formula)]({T(f.alpha), T(f.beta), T(f.gamma)}, extent,
                                                cursor(a, first), cursor(b, second),
                                                cursor(out, result));
    result.store();
  });
}

void CpuDevice::reduce_rows(Reduction reduction, Extent extent, const Strided& a,
                            const Tensor& out) {
  in_compute_type({&a.tensor, &out}, [&]<class T>(T) {
    const HostBuffer<T> input(reach(a, extent), Access::kRead);
    const HostBuffer<T> result(out.slice(0, extent.rows), Access::kWrite);
    for (std::int64_t row = 0; row < extent.rows; ++row) {
      const T* first = extent.cols == 0 ? nullptr : input.data() + row * a.row_stride;
      result.data()[row] = static_cast<T>(reduce_row(reduction, first, extent.cols, a.col_stride));
    }
    result.store();
  });
}

void CpuDevice::map_rows(RowFormula formula, Extent extent, const Tensor& a, const Tensor& b,
                         const Tensor& out) {
  if (extent.size() == 0) return;
  in_compute_type({&a, &b, &out}, [&]<class T>(T) {
    const HostBuffer<T> first(a.slice(0, extent.size()), Access::kRead);
    const HostBuffer<T> second(reach(by_rows(b, extent.cols), extent), Access::kRead);
    const HostBuffer<T> result(out.slice(0, extent.size()), Access::kWrite);
    for (std::int64_t row = 0; row < extent.rows; ++row) {
      evaluate_row(formula, row, extent.cols, first.data(), second.data(), result.data());
    }
    result.store();
  });
}

void CpuDevice::gather_rows(const Tensor& table, std::span<const std::int64_t> rows,
                            std::int64_t cols, const Tensor& out) {
  check_rows(table, rows, cols);
  in_compute_type({&table, &out}, [&]<class T>(T) {
    const HostBuffer<T> source(table, Access::kRead);
    const HostBuffer<T> result(out.slice(0, std::ssize(rows) * cols), Access::kWrite);
    T* next = result.data();
    for (const std::int64_t row : rows) {
      next = row < 0 ? std::fill_n(next, cols, T(0))
                     : std::copy_n(source.data() + row * cols, cols, next);
    }
    result.store();
  });
}

void CpuDevice::scatter_add_rows(const Tensor& values, std::span<const std::int64_t> rows,
                                 std::int64_t cols, const Tensor& table) {
  check_rows(table, rows, cols);
  in_compute_type({&values, &table}, [&]<class T>(T) {
    const HostBuffer<T> source(values.slice(0, std::ssize(rows) * cols), Access::kRead);
    const HostBuffer<T> result(table, Access::kWrite);
    const T* next = source.data();
    for (const std::int64_t row : rows) {
      for (std::int64_t col = 0; row >= 0 && col < cols; ++col) {
        result.data()[row * cols + col] += next[col];
      }
      next += cols;
    }
    result.store();
  });
}

}  // namespace shardcheck
