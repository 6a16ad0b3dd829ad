#include "engine/model/blocks.h"
#include "engine/model/primitives.h"

namespace shardcheck {
namespace {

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
  std::vector<std::int64_t> rows;
  rows.reserve(layer.batch.tokens.size());
  for (const int token : layer.batch.tokens) {
    rows.push_back(token < block.first_row + block.rows ? token - block.first_row : -1);
  }
  const Tensor found = look_up(layer, tape, table, rows);
  const Maths::Window columns{
      block.first_col, {layer.tokens(), block.cols}, {layer.tokens(), layer.model().hidden}};
  tape.record([&layer, columns](const Tensor& dy) { return layer.maths().cut_out(dy, columns); });
  return layer.maths().embedded(found, columns);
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

}  // namespace shardcheck
