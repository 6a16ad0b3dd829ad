#include "kernels/cpu_device.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/vectors.h"
#include "kernels/formulas.h"
#include "kernels/host_buffer.h"
#include "kernels/operands.h"

namespace shardcheck {
namespace {

// One loop for each formula, so that the choice is made outside it.
template <class T, Formula kFormula>
void map_loop(const Constants<T>& constants, Extent extent, Cursor<T> a, Cursor<T> b,
              Cursor<T> out) {
  if (a.col_stride != 1 || b.col_stride != 1 || out.col_stride != 1) {
    for (std::int64_t row = 0; row < extent.rows; ++row) {
      for (std::int64_t col = 0; col < extent.cols; ++col) {
        out.at(row, col) = evaluate(kFormula, constants, a.at(row, col), b.at(row, col));
      }
    }
    return;
  }
  vectorised([&] {
    const Constants<T> k = constants;
    const std::int64_t cols = extent.cols;
    for (std::int64_t row = 0; row < extent.rows; ++row) {
      const T* first = &a.at(row, 0);
      const T* second = &b.at(row, 0);
      T* result = &out.at(row, 0);
      SHARDCHECK_INDEPENDENT_ITERATIONS
      for (std::int64_t i = 0; i < cols; ++i)
        result[i] = evaluate(kFormula, k, first[i], second[i]);
    }
  });
}

// As reduce_row for each row of a transposed matrix, but walking through memory in order.
template <class T>
void sum_adjacent_rows(Extent extent, Cursor<T> a, T* out) {
  constexpr std::int64_t kAtOnce = 64;
  vectorised([=] {
    for (std::int64_t first = 0; first < extent.rows; first += kAtOnce) {
      const std::int64_t count = std::min(kAtOnce, extent.rows - first);
      std::array<double, kAtOnce> totals{};
      for (std::int64_t col = 0; col < extent.cols; ++col) {
        const T* values = &a.at(first, col);
        for (std::int64_t i = 0; i < count; ++i) totals[i] += values[i];
      }
      for (std::int64_t i = 0; i < count; ++i) out[first + i] = static_cast<T>(totals[i]);
    }
  });
}

template <class T, std::size_t... kIndex>
constexpr auto map_loops(std::index_sequence<kIndex...> /*unused*/) {
  return std::array{&map_loop<T, static_cast<Formula>(kIndex)>...};
}

}  // namespace

void CpuDevice::upload(std::span<const double> values, const Tensor& out) {
  const HostBuffer<double> buffer(out, std::ssize(values), Access::kWrite);
  std::copy(values.begin(), values.end(), buffer.data());
  buffer.store();
}

std::vector<double> CpuDevice::download(const Tensor& tensor) {
  return with_element_type(tensor.dtype(), [&tensor]<class Stored>(Stored) {
    const auto* stored = reinterpret_cast<const Stored*>(tensor.access(Access::kRead));
    return std::vector<double>(stored, stored + tensor.size());
  });
}

void CpuDevice::map(const Elementwise& f, Extent extent, const Strided& a, const Strided& b,
                    const Strided& out) {
  if (extent.size() == 0) return;
  check_operands(f.formula, a, b);
  in_compute_type({&a.tensor, &b.tensor, &out.tensor}, [&]<class T>(T) {
    const HostBuffer<T> first(a.tensor, reach_of(a, extent), Access::kRead);
    const HostBuffer<T> second(b.tensor, reach_of(b, extent), Access::kRead);
    const HostBuffer<T> result(out.tensor, reach_of(out, extent), Access::kWrite);
    const Cursor<T> output{result.data(), out.row_stride, out.col_stride};
    const auto cursor = [&output](const Strided& operand, const HostBuffer<T>& buffer) {
      if (!operand.tensor.defined()) return output;  // the formula ignores it
      return Cursor<T>{buffer.data(), operand.row_stride, operand.col_stride};
    };
    static constexpr auto kLoops = map_loops<T>(std::make_index_sequence<kFormulaCount>{});
    kLoops[static_cast<std::size_t>(f.formula)]({T(f.alpha), T(f.beta), T(f.gamma)}, extent,
                                                cursor(a, first), cursor(b, second), output);
    result.store();
  });
}

void CpuDevice::reduce_rows(Reduction reduction, Extent extent, const Strided& a,
                            const Tensor& out) {
  in_compute_type({&a.tensor, &out}, [&]<class T>(T) {
    const HostBuffer<T> input(a.tensor, reach_of(a, extent), Access::kRead);
    const HostBuffer<T> result(out, extent.rows, Access::kWrite);
    if (reduction == Reduction::kSum && a.row_stride == 1) {
      sum_adjacent_rows<T>(extent, {input.data(), 1, a.col_stride}, result.data());
      return result.store();
    }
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
    const HostBuffer<T> first(a, extent.size(), Access::kRead);
    const HostBuffer<T> second(b, b.defined() ? extent.size() : 0, Access::kRead);
    const HostBuffer<T> result(out, extent.size(), Access::kWrite);
    vectorised([&] {
      for (std::int64_t row = 0; row < extent.rows; ++row) {
        evaluate_row(formula, row, extent.cols, first.data(), second.data(), result.data());
      }
    });
    result.store();
  });
}

void CpuDevice::gather_rows(const Tensor& table, std::span<const std::int64_t> rows,
                            std::int64_t cols, const Tensor& out) {
  check_rows(table, rows, cols);
  in_compute_type({&table, &out}, [&]<class T>(T) {
    const HostBuffer<T> source(table, table.size(), Access::kRead);
    const HostBuffer<T> result(out, std::ssize(rows) * cols, Access::kWrite);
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
    const HostBuffer<T> source(values, std::ssize(rows) * cols, Access::kRead);
    const HostBuffer<T> result(table, table.size(), Access::kWrite);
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
