// What every Comm and every Device must do. A case is a rank function that throws if something is
// wrong, so it runs alike in the simulator and in rank processes, and its history holds the
// verdict.
#pragma once

#include <span>
#include <vector>

#include "core/comm/comm.h"
#include "core/comm/device.h"

namespace shardcheck::conformance {

constexpr int kWorldSize = 4;

struct Case {
  const char* name;
  void (*run)(Comm&, Device&);
};

std::span<const Case> comm_cases();    // for a world of kWorldSize
std::span<const Case> device_cases();  // for one rank

Tensor filled(Device& device, const std::vector<double>& values, DType dtype = DType::kFp32);

// Each element must be within `tolerance` times the larger of 1 and its expected size. A NaN
// matches only a NaN.
void require_values(Device& device, const Tensor& tensor, const std::vector<double>& expected,
                    double tolerance = 0, int line = __builtin_LINE());

}  // namespace shardcheck::conformance
