// The operations that blocks are made of. Activations are matrices with one row for each token.
#pragma once

#include "engine/model/layer_context.h"

namespace shardcheck {

// Uses the block's first two parameters.
Tensor layer_norm(const LayerContext& layer, Tape& tape, const Tensor& x);
// With the rank's slice of the weight, whichever way it is cut.
Tensor linear(const LayerContext& layer, Tape& tape, const Tensor& x, const LocalParameter& weight);
// In place.
Tensor add_bias(const LayerContext& layer, Tape& tape, const Tensor& x, const LocalParameter& bias);
// `linear` and `add_bias` with the block's parameters at `place` and after it.
Tensor affine(const LayerContext& layer, Tape& tape, const Tensor& x, std::size_t place);
// down(gelu(up(x))) with the three parameters from `place`; the result is partial over tp.
Tensor feed_forward(const LayerContext& layer, Tape& tape, const Tensor& x, std::size_t place);

// The two ends of a tensor-parallel region. Outside it, activations are replicated over tp or,
// with sequence parallelism, cut by tokens. Inside, all ranks see all tokens and give partial sums.
Tensor enter_tp(const LayerContext& layer, Tape& tape, const Tensor& x);
Tensor leave_tp(const LayerContext& layer, Tape& tape, const Tensor& partial);

// The tokens [first, first + count) that are this tp rank's when tokens are shared out.
struct TokenRange {
  std::int64_t first = 0;
  std::int64_t count = 0;
};
TokenRange own_tokens(const LayerContext& layer);

}  // namespace shardcheck
