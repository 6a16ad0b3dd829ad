#include "engine/maths.h"

namespace shardcheck {
namespace {

Strided within(const Tensor& matrix, const Maths::Window& window) {
  return by_rows(matrix.slice(window.offset, matrix.size() - window.offset), window.outer.cols);
}

}  // namespace

Tensor Maths::from_host(const std::vector<double>& values, DType dtype) const {
  Tensor out = output(std::ssize(values), dtype);
  device_.upload(values, out);
  return out;
}

Tensor Maths::mapped(const Elementwise& f, const Tensor& a, const Tensor& b) const {
  Tensor out = output(a.size(), a.dtype());
  apply(f, a, b, out);
  return out;
}

Tensor Maths::mapped_rows(RowFormula formula, std::int64_t cols, const Tensor& a, const Tensor& b,
                          DType dtype) const {
  Tensor out = zeros(a.size(), dtype);
  device_.map_rows(formula, {a.size() / cols, cols}, a, b, out);
  return out;
}

Tensor Maths::converted(const Tensor& x, DType dtype) const {
  Tensor out = output(x.size(), dtype);
  copy(x, out);
  return out;
}

Tensor Maths::row_totals(Reduction reduction, const Tensor& x, Extent extent, DType dtype) const {
  Tensor out = output(extent.rows, dtype);
  device_.reduce_rows(reduction, extent, by_rows(x, extent.cols), out);
  return out;
}

Tensor Maths::column_sums(const Tensor& x, Extent extent, DType dtype) const {
  Tensor out = output(extent.cols, dtype);
  device_.reduce_rows(Reduction::kSum, {extent.cols, extent.rows},
                      transposed(by_rows(x, extent.cols)), out);
  return out;
}

Tensor Maths::product(const Strided& a, const Strided& b, const ProductShape& shape) const {
  Tensor out = output(shape.rows * shape.cols, a.tensor.dtype());
  device_.multiply(shape, 1, {a}, {b}, {by_rows(out, shape.cols)});
  return out;
}

Tensor Maths::gathered(const Tensor& table, const std::vector<std::int64_t>& rows,
                       std::int64_t cols) const {
  Tensor out = output(std::ssize(rows) * cols, table.dtype());
  device_.gather_rows(table, rows, cols, out);
  return out;
}

Tensor Maths::padded(const Tensor& x, std::int64_t offset, std::int64_t size) const {
  Tensor out = zeros(size, x.dtype());
  copy(x, out.slice(offset, x.size()));
  return out;
}

Tensor Maths::cut_out(const Tensor& matrix, const Window& window) const {
  Tensor part = zeros(window.inner.size(), matrix.dtype());
  device_.map({Formula::kScale}, window.inner, within(matrix, window), {},
              by_rows(part, window.inner.cols));
  return part;
}

Tensor Maths::embedded(const Tensor& part, const Window& window) const {
  Tensor matrix = zeros(window.outer.size(), part.dtype());
  device_.map({Formula::kScale}, window.inner, by_rows(part, window.inner.cols), {},
              within(matrix, window));
  return matrix;
}

}  // namespace shardcheck
