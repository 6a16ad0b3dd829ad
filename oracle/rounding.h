#pragma once

#include <span>

#include "base/dtype.h"

namespace shardcheck::oracle {

// Gives doubles the values that a tensor of a narrower type would hold, subnormals included.
// A value too large for the type becomes its largest finite one, and peak() shows that it did.
class Rounder {
 public:
  explicit Rounder(DType dtype) : dtype_(dtype) {}

  void round(std::span<double> values);
  double rounded(double value) {
    round({&value, 1});
    return value;
  }

  // The largest magnitude met so far, before rounding. In fp64 nothing is looked at.
  double peak() const { return peak_; }

 private:
  DType dtype_;
  double peak_ = 0;
};

}  // namespace shardcheck::oracle
