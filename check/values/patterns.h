// Says in what way a tensor is wrong, since the shape of an error usually names its cause.
#pragma once

#include "check/values/pieces.h"

namespace shardcheck {

struct Departure {
  const HeldTensor& tensor;
  const Values& expected;
  double tolerance = 0;
  const Agreement& agreement;
  const Values* previous = nullptr;  // the tensor one step earlier, if it carries over
};

// Such as "0.5 times the oracle". Empty if no pattern fits.
std::string find_pattern(const Departure& departure);

// The wrong pieces' elements, side by side with those of any whole tensor.
class WrongElements {
 public:
  explicit WrongElements(const Departure& departure);

  const Values& actual() const { return actual_; }
  Values of(const Values& whole) const;

 private:
  std::vector<std::int64_t> indices_;
  Values actual_;
};

Values difference(Values a, const Values& b);

// The c for which `values` is c times `basis` to within `tolerance`, if there is one.
std::optional<double> fit_multiple(const Values& values, const Values& basis, double tolerance);

// With as many digits as tell it from 1.
std::string format_factor(double factor);

}  // namespace shardcheck
