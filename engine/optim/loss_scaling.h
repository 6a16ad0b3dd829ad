// The loss scale, and the agreement of all ranks on whether a step overflowed.
#pragma once

#include "engine/zero/gradient_store.h"

namespace shardcheck {

// Without a scaler in the job the scale is 1, and no step overflows.
class LossScaling {
 public:
  LossScaling(RankContext& context, const Shards& shards, const GradientStore& gradients);

  double scale() const { return scale_; }
  bool overflowed() const { return overflowed_; }

  void begin_step() { overflowed_ = false; }
  // In this order.
  void check();
  void agree();
  void unscale();
  void update();
  void observe() const;

  Values save() const;
  void load(std::span<const double> saved);

 private:
  void advance(const LossScaler& rules);

  RankContext& context_;
  const Shards& shards_;
  const GradientStore& gradients_;
  const std::optional<LossScaler>& rules_;
  double scale_ = 1;
  int clean_steps_ = 0;
  int overflows_allowed_ = 0;
  bool overflowed_ = false;
};

}  // namespace shardcheck
