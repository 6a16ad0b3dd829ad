// The blocks of the network. Attention, MLP and experts return what is added to the residual.
#pragma once

#include "engine/model/layer_context.h"

namespace shardcheck {

Tensor embed(const LayerContext& layer, Tape& tape);
Tensor attend(const LayerContext& layer, Tape& tape, const Tensor& x);
Tensor dense_mlp(const LayerContext& layer, Tape& tape, const Tensor& x);
// A rank that bypasses the block still serves its experts, so it comes here with `routes` false.
Tensor mixture_of_experts(const LayerContext& layer, Tape& tape, const Tensor& x, int layer_index,
                          bool routes);

struct LossTerms {
  double step_tokens = 1;  // labelled, over all replicas
  double scale = 1;
  Tensor total;  // this replica's share of the step's loss so far
};

// The head and the loss. The tape then starts from an undefined gradient.
void predict(const LayerContext& layer, Tape& tape, const Tensor& x, const LossTerms& loss);

}  // namespace shardcheck
