#include "core/job/optimizer.h"

#include "core/job/parameters.h"

namespace shardcheck {

// As in torch.optim; LAMB and CAME as in ColossalAI's single-device optimizers.
OptimizerInfo info_of(OptimizerKind kind, double machine_epsilon) {
  switch (kind) {
    case OptimizerKind::kSgd:
      return {"momentum dampening nesterov", {.kind = kind, .weight_decay = 0}, true};
    case OptimizerKind::kLamb:
      return {"betas eps bias_correction", {.kind = kind, .weight_decay = 0, .eps = 1e-6}};
    case OptimizerKind::kAdafactor:
      return {"beta2_decay eps d",
              {.kind = kind, .lr = 0.01, .weight_decay = 0, .eps = machine_epsilon, .eps2 = 1e-3}};
    case OptimizerKind::kCame:
      return {"betas eps clip_threshold",
              {.kind = kind, .weight_decay = 0, .eps = 1e-30, .eps2 = 1e-16}};
    case OptimizerKind::kMuon:
      return {"momentum nesterov ns_coefficients eps ns_steps adjust_lr_fn betas",
              {.kind = kind, .weight_decay = 0.1, .eps = 1e-7, .momentum = 0.95, .nesterov = true}};
    case OptimizerKind::kAdamW:
      break;
  }
  return {"betas eps amsgrad", {}, true};
}

std::vector<StateSpec> list_states(const Optimizer& optimizer, const Parameter& parameter) {
  if (!parameter.trainable) return {};
  const auto dense = [&](const char* key) {
    return StateSpec{key, StateForm::kPerElement, parameter.shape};
  };
  const std::int64_t rows = parameter.rows();
  const std::int64_t cols = parameter.cols();
  switch (optimizer.kind) {
    case OptimizerKind::kSgd:
      if (optimizer.momentum == 0) return {};
      return {dense("momentum_buffer")};
    case OptimizerKind::kAdamW:
      if (!optimizer.amsgrad) break;
      return {dense("exp_avg"), dense("exp_avg_sq"), dense("max_exp_avg_sq")};
    case OptimizerKind::kLamb:
      break;
    case OptimizerKind::kAdafactor:
      if (!parameter.is_matrix()) return {dense("variance")};
      return {{"row_var", StateForm::kPerRow, {rows, 1}},
              {"col_var", StateForm::kPerCol, {1, cols}}};
    case OptimizerKind::kCame:
      if (!parameter.is_matrix()) break;
      return {dense("exp_avg"),
              {"exp_avg_sq_row", StateForm::kPerRow, {rows}},
              {"exp_avg_sq_col", StateForm::kPerCol, {cols}},
              {"exp_avg_res_row", StateForm::kPerRow, {rows}},
              {"exp_avg_res_col", StateForm::kPerCol, {cols}}};
    case OptimizerKind::kMuon:
      if (!parameter.is_matrix()) break;
      return {dense("momentum_buffer")};
  }
  return {dense("exp_avg"), dense("exp_avg_sq")};
}

}  // namespace shardcheck
