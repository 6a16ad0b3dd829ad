// The embedding, attention and the MLP.
#include <array>
#include <cmath>

#include "base/lists.h"
#include "engine/model/blocks.h"
#include "engine/model/primitives.h"

namespace shardcheck {
namespace {

// Places among a block's parameters, after its norm's two.
constexpr std::size_t kQuery = 2;
constexpr std::size_t kAttentionOut = 8;
constexpr std::size_t kMlpUp = 2;
constexpr std::size_t kMlpDownBias = 5;

Tensor look_up(const LayerContext& layer, Tape& tape, const LocalParameter& table,
               const std::vector<std::int64_t>& rows) {
  tape.record([&layer, &table, rows](const Tensor& dy) {
    layer.accumulate(table, [&] {
      Tensor gradient = layer.maths().zeros(table.block.size(), layer.working());
      layer.maths().device().scatter_add_rows(dy, rows, table.block.cols, gradient);
      return gradient;
    });
    return dy;
  });
  return layer.maths().gathered(layer.weights.working(table), rows, table.block.cols);
}

// Zero wherever the token's row, or the column, is another rank's.
Tensor partial_token_vectors(const LayerContext& layer, Tape& tape) {
  const LocalParameter& table = layer.parameter(0);
  const Block& block = table.block;
  const auto rows = transformed(layer.batch.tokens, [&block](int token) {
    return token < block.first_row + block.rows ? token - block.first_row : -1;
  });
  const Tensor found = look_up(layer, tape, table, rows);
  const Maths::Window columns{
      block.first_col, {layer.tokens(), block.cols}, {layer.tokens(), layer.model().hidden}};
  tape.record([&layer, columns](const Tensor& dy) { return layer.maths().cut_out(dy, columns); });
  return layer.maths().embedded(found, columns);
}

// The rank's heads, as batches of matrices by (sequence, head).
struct Heads {
  const LayerContext& layer;
  std::int64_t sequences = layer.batch.sequences;
  std::int64_t count = layer.model().heads / layer.rank.parallel.tp;
  std::int64_t length = layer.batch.length;
  std::int64_t width = layer.model().hidden / layer.model().heads;

  double score_scale() const { return 1 / std::sqrt(static_cast<double>(width)); }

  // alpha a b^T, from two tensors of token features
  Tensor compare(const Tensor& a, const Tensor& b, double alpha) const {
    Tensor out = layer.maths().zeros(sequences * count * length * length, a.dtype());
    layer.maths().device().multiply({length, length, width, sequences, count}, alpha, features(a),
                                    flipped(features(b)), pairs(out));
    return out;
  }
  // alpha w v, or alpha w^T v, from token-pair weights and token features
  Tensor mix(const Tensor& w, bool transpose, const Tensor& v, double alpha) const {
    Tensor out = layer.maths().zeros_like(v);
    layer.maths().device().multiply({length, width, length, sequences, count}, alpha,
                                    transpose ? flipped(pairs(w)) : pairs(w), features(v),
                                    features(out));
    return out;
  }

  Matrices features(const Tensor& x) const {
    return {by_rows(x, count * width), length * count * width, width};
  }
  Matrices pairs(const Tensor& x) const {
    return {by_rows(x, length), count * length * length, length * length};
  }
  static Matrices flipped(const Matrices& batch) {
    return {transposed(batch.matrix), batch.outer_stride, batch.inner_stride};
  }
};

Tensor self_attention(const LayerContext& layer, Tape& tape, const Tensor& x) {
  const Maths& maths = layer.maths();
  const Heads heads{layer};
  std::array<Tape, 3> projections;
  const Tensor q = affine(layer, projections[0], x, kQuery);
  const Tensor k = affine(layer, projections[1], x, kQuery + 2);
  const Tensor v = affine(layer, projections[2], x, kQuery + 4);
  const Tensor weights =
      maths.mapped_rows(layer.model().causal ? RowFormula::kCausalSoftmax : RowFormula::kSoftmax,
                        heads.length, heads.compare(q, k, heads.score_scale()), {}, x.dtype());
  tape.record(
      [&maths, heads, q, k, v, weights, projections = std::move(projections)](const Tensor& dy) {
        const Tensor d_scores = maths.mapped_rows(RowFormula::kSoftmaxBackward, heads.length,
                                                  weights, heads.compare(dy, v, 1), dy.dtype());
        Tensor dx = projections[0](heads.mix(d_scores, false, k, heads.score_scale()));
        maths.add_to(dx, projections[1](heads.mix(d_scores, true, q, heads.score_scale())));
        maths.add_to(dx, projections[2](heads.mix(weights, true, dy, 1)));
        return dx;
      });
  return heads.mix(weights, false, v, 1);
}

}  // namespace

Tensor embed(const LayerContext& layer, Tape& tape) {
  Tensor x = leave_tp(layer, tape, partial_token_vectors(layer, tape));
  const TokenRange held =
      layer.rank.parallel.sequence_parallel ? own_tokens(layer) : TokenRange{0, layer.tokens()};
  std::vector<std::int64_t> positions(held.count);
  for (std::int64_t i = 0; i < held.count; ++i) {
    positions[i] = (held.first + i) % layer.batch.length;
  }
  layer.maths().add_to(x, look_up(layer, tape, layer.parameter(1), positions));
  return x;
}

Tensor attend(const LayerContext& layer, Tape& tape, const Tensor& x) {
  const Tensor mixed =
      self_attention(layer, tape, enter_tp(layer, tape, layer_norm(layer, tape, x)));
  const Tensor partial = linear(layer, tape, mixed, layer.parameter(kAttentionOut));
  return add_bias(layer, tape, leave_tp(layer, tape, partial), layer.parameter(kAttentionOut + 1));
}

Tensor dense_mlp(const LayerContext& layer, Tape& tape, const Tensor& x) {
  const Tensor partial =
      feed_forward(layer, tape, enter_tp(layer, tape, layer_norm(layer, tape, x)), kMlpUp);
  return add_bias(layer, tape, leave_tp(layer, tape, partial), layer.parameter(kMlpDownBias));
}

}  // namespace shardcheck
