#include <fmt/core.h>

#include <algorithm>
#include <limits>

#include "frontends/scenario/read/sections.h"

namespace shardcheck {
namespace {

Precision read_precision(const Node& node) {
  Precision precision;
  node["precision"].read(precision.working);
  precision.master = precision.working == DType::kFp64 ? DType::kFp64 : DType::kFp32;
  precision.gradient = node["grad_dtype"].value_or(precision.master);
  precision.comm = node["comm_dtype"].value_or(precision.gradient);
  return precision;
}

LossScaler read_scaler(const Node& node, LossScaler scaler) {
  // Of the initial scale and its bounds, those not given make room for those that are.
  const double least = node["min"].value_or(0.0);
  const double most = node["max"].value_or(std::numeric_limits<double>::infinity());
  if (least > most) node["min"].fail(fmt::format("{} is above max {}", least, most));
  const Node initial = node.holds<double>() ? node : node["initial"];
  scaler.initial = initial.value_or(std::clamp(scaler.initial, least, most));
  scaler.min_scale = node["min"].value_or(std::min(scaler.min_scale, scaler.initial));
  scaler.max_scale = node["max"].value_or(std::max(scaler.max_scale, scaler.initial));
  if (scaler.initial < least || scaler.initial > most) {
    initial.fail(fmt::format("{} is not between min {} and max {}", scaler.initial,
                             scaler.min_scale, scaler.max_scale));
  }
  node["dynamic"].read(scaler.dynamic);
  node["growth_factor"].read(scaler.growth_factor);
  node["backoff_factor"].read(scaler.backoff_factor);
  node["growth_interval"].read(scaler.growth_interval);
  node["hysteresis"].read(scaler.hysteresis);
  return scaler;
}

}  // namespace

Train read_train(const Node& node, const Preset& preset) {
  Train train;
  node["microbatch_size"].read(train.microbatch_size);
  node["uneven_tokens"].read(train.uneven_tokens);
  node["seed"].read(train.seed);
  train.precision = read_precision(node);
  if (node["loss_scale"] || train.precision.working == DType::kFp16) {
    train.scaler = read_scaler(node["loss_scale"], preset.scaler);
  } else if (!node["inject_inf"].items().empty()) {
    train.scaler = LossScaler{.initial = 1, .dynamic = false};
  }
  return train;
}

}  // namespace shardcheck
