// The source of a step's gradients: the network, or seeded values.
#pragma once

#include <functional>

#include "engine/zero/gradient_store.h"
#include "engine/zero/weights.h"

namespace shardcheck {

struct ModelState {
  RankContext& rank;
  const Shards& shards;
  Weights& weights;
  GradientStore& gradients;
};

// Each runs all of the step's microbatches, and calls `after_microbatch` as each is done with.
void run_pipeline(const ModelState& state, double loss_scale,
                  const std::function<void(int)>& after_microbatch);
void assign_seeded_gradients(const ModelState& state, double loss_scale,
                             const std::function<void(int)>& after_microbatch);

}  // namespace shardcheck
