#pragma once

#include <vector>

#include "core/job/parameters.h"

namespace shardcheck::oracle {

struct ParameterUpdate {
  const Optimizer& optimizer;
  const Parameter& parameter;
  int count;  // from 1
  const Values& gradient;
  Values& weights;
  std::vector<Values>& states;  // in the order of list_states()
};

// `arithmetic` is fp64 or fp32.
void update_parameter(const ParameterUpdate& update, DType arithmetic);

}  // namespace shardcheck::oracle
