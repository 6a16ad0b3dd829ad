#include "tests/conformance/suites.h"

#include <fmt/core.h>

#include <cmath>
#include <stdexcept>

namespace shardcheck::conformance {

Tensor filled(Device& device, const std::vector<double>& values, DType dtype) {
  Tensor tensor = device.allocate(std::ssize(values), dtype);
  device.upload(values, tensor);
  return tensor;
}

void require_values(Device& device, const Tensor& tensor, const std::vector<double>& expected,
                    double tolerance, int line) {
  const std::vector<double> actual = device.download(tensor);
  if (actual.size() != expected.size()) {
    throw std::runtime_error(
        fmt::format("line {}: {} elements, not {}", line, actual.size(), expected.size()));
  }
  for (std::size_t i = 0; i < actual.size(); ++i) {
    const double error = std::abs(actual[i] - expected[i]) / std::fmax(1, std::abs(expected[i]));
    const bool both_nan = std::isnan(actual[i]) && std::isnan(expected[i]);
    if (actual[i] == expected[i] || error <= tolerance || both_nan) continue;
    throw std::runtime_error(fmt::format("line {}: {} element {} is {}, not {}", line,
                                         name_of(tensor.dtype()), i, actual[i], expected[i]));
  }
}

}  // namespace shardcheck::conformance
