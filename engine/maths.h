// Shorthand for the common shapes of Device calls.
#pragma once

#include "core/comm/device.h"

namespace shardcheck {

class Maths {
 public:
  explicit Maths(Device& device) : device_(device) {}

  Device& device() const { return device_; }

  Tensor zeros(std::int64_t size, DType dtype) const { return device_.allocate(size, dtype); }
  // Its elements are undefined until a call has written all of them.
  Tensor output(std::int64_t size, DType dtype) const {
    return device_.allocate_output(size, dtype);
  }
  Tensor zeros_like(const Tensor& x) const { return zeros(x.size(), x.dtype()); }
  Tensor from_host(const std::vector<double>& values, DType dtype) const;
  double to_host(const Tensor& scalar) const { return device_.download(scalar).at(0); }

  // Over tensors of one size.
  void apply(const Elementwise& f, const Tensor& a, const Tensor& b, const Tensor& out) const {
    device_.map(f, {1, out.size()}, {a}, {b}, {out});
  }
  // A new tensor, of a's size and type.
  Tensor mapped(const Elementwise& f, const Tensor& a, const Tensor& b = {}) const;
  Tensor mapped_rows(RowFormula formula, std::int64_t cols, const Tensor& a, const Tensor& b,
                     DType dtype) const;

  void fill(const Tensor& x, double value) const { apply({Formula::kFill, value}, {}, {}, x); }
  void copy(const Tensor& from, const Tensor& to) const { apply({Formula::kScale}, from, {}, to); }
  Tensor converted(const Tensor& x, DType dtype) const;
  void scale(const Tensor& x, double factor) const {
    if (factor != 1) apply({Formula::kScale, factor}, x, {}, x);
  }
  // x = keep x + weight y
  void blend(const Tensor& x, double keep, const Tensor& y, double weight) const {
    apply({Formula::kSum, keep, weight}, x, y, x);
  }
  void add_to(const Tensor& x, const Tensor& y) const { blend(x, 1, y, 1); }
  // Loses what `dtype` cannot hold.
  void round_through(const Tensor& x, DType dtype) const {
    if (dtype != x.dtype()) copy(converted(x, dtype), x);
  }

  Tensor reduced(Reduction reduction, const Tensor& x, DType dtype) const {
    return row_totals(reduction, x, {1, x.size()}, dtype);
  }
  Tensor row_totals(Reduction reduction, const Tensor& x, Extent extent, DType dtype) const;
  Tensor column_sums(const Tensor& x, Extent extent, DType dtype) const;

  // rows x depth by depth x cols
  Tensor product(const Strided& a, const Strided& b, const ProductShape& shape) const;
  Tensor gathered(const Tensor& table, const std::vector<std::int64_t>& rows,
                  std::int64_t cols) const;
  // `x` at `offset` in a tensor that is otherwise zero.
  Tensor padded(const Tensor& x, std::int64_t offset, std::int64_t size) const;

  // A rectangle within a larger matrix, to cut out of it or to embed in one of zeros.
  struct Window {
    std::int64_t offset = 0;  // of its first element in the larger matrix
    Extent inner;
    Extent outer;
  };
  Tensor cut_out(const Tensor& matrix, const Window& window) const;
  Tensor embedded(const Tensor& part, const Window& window) const;

 private:
  Device& device_;
};

}  // namespace shardcheck
