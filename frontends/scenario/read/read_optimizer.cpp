#include <fmt/core.h>

#include <algorithm>

#include "frontends/scenario/read/sections.h"

namespace shardcheck {
namespace {

void read_numbers(const Node& node, std::size_t count, OptimizerKind kind,
                  std::array<double, 3>& target) {
  if (!node) return;
  const std::vector<double> numbers = node.list<double>();
  if (numbers.size() != count) {
    node.fail(
        fmt::format("{} takes {} numbers here, not {}", name_of(kind), count, numbers.size()));
  }
  std::copy(numbers.begin(), numbers.end(), target.begin());
}

void read_eps(const Node& node, double machine_epsilon, Optimizer& optimizer) {
  if (!node) return;
  const bool takes_pair =
      optimizer.kind == OptimizerKind::kAdafactor || optimizer.kind == OptimizerKind::kCame;
  if (takes_pair != node.holds<Json::array_t>()) {
    node.fail(fmt::format("{} takes {}", name_of(optimizer.kind),
                          takes_pair ? "a pair of numbers" : "one number"));
  }
  if (!takes_pair) return node.read(optimizer.eps);
  const std::vector<Node> pair = node.items();
  if (pair[1].value().is_null()) pair[1].fail("only the first of the pair may be null");
  optimizer.eps = pair[0].value().is_null() ? machine_epsilon : pair[0].as<double>();
  pair[1].read(optimizer.eps2);
}

}  // namespace

Optimizer read_optimizer(const Node& node, DType master) {
  const OptimizerKind kind = node["kind"].value_or(OptimizerKind::kAdamW);
  const double machine_epsilon = 2 * unit_roundoff(master);
  const OptimizerInfo info = info_of(kind, machine_epsilon);
  node.allow_only(
      split(fmt::format("kind lr weight_decay no_decay clip_norm {}", info.options), " "),
      name_of(kind));
  Optimizer optimizer = info.defaults;
  node["lr"].read(optimizer.lr);
  node["weight_decay"].read(optimizer.weight_decay);
  node["clip_norm"].read(optimizer.clip_norm);
  read_numbers(node["betas"], kind == OptimizerKind::kCame ? 3 : 2, kind, optimizer.betas);
  read_eps(node["eps"], machine_epsilon, optimizer);
  node["amsgrad"].read(optimizer.amsgrad);
  node["bias_correction"].read(optimizer.bias_correction);
  node["momentum"].read(optimizer.momentum);
  node["dampening"].read(optimizer.dampening);
  node["nesterov"].read(optimizer.nesterov);
  node["beta2_decay"].read(optimizer.beta2_decay);
  node.one_of({"d", "clip_threshold"}).read(optimizer.update_clip);
  node["ns_steps"].read(optimizer.ns_steps);
  read_numbers(node["ns_coefficients"], 3, kind, optimizer.ns_coefficients);
  if (node["adjust_lr_fn"].holds<std::string>()) node["adjust_lr_fn"].read(optimizer.adjust_lr);
  if (kind == OptimizerKind::kSgd && optimizer.nesterov &&
      (optimizer.momentum == 0 || optimizer.dampening != 0)) {
    node["nesterov"].fail(
        fmt::format("needs a momentum above 0 and no dampening, but they are {} and {}",
                    optimizer.momentum, optimizer.dampening));
  }
  return optimizer;
}

}  // namespace shardcheck
