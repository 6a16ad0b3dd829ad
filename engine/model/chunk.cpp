#include "engine/model/chunk.h"

#include <fmt/core.h>

namespace shardcheck {

Chunk::Chunk(const ModelState& state, int index) : state_(state) {
  const Placement& placement = state.context.placement;
  const Model& model = state.context.job.model;
  if (index == 0) add_block(Kind::kEmbedding, "embedding", 0);
  for (int layer = 0; layer < model.layers; ++layer) {
    if (placement.chunk_of_layer(layer) != index) continue;
    add_block(Kind::kAttention, fmt::format("layers.{}.attn", layer), layer);
    add_block(Kind::kMlp, fmt::format("layers.{}.mlp", layer), layer);
  }
  if (index == placement.chunk_count() - 1) add_block(Kind::kHead, "head", 0);
}

void Chunk::add_block(Kind kind, std::string name, int layer) {
  ModelBlock block{kind, std::move(name), layer};
  for (const LocalParameter& parameter : state_.shards.parameters()) {
    const bool belongs = kind == Kind::kHead ? parameter.whole->part == ModelPart::kOutput
                                             : parameter.whole->name.starts_with(block.name);
    if (belongs) block.parameters.push_back(parameter.index);
  }
  if (kind == Kind::kHead && state_.shards.tied() != nullptr) {
    block.parameters.push_back(state_.shards.tied()->index);
  }
  parameters_.insert(parameters_.end(), block.parameters.begin(), block.parameters.end());
  blocks_.push_back(std::move(block));
}

int Chunk::instance(const ModelBlock& block, bool forward) {
  return (block.layer * 4 + static_cast<int>(block.kind)) * 2 + (forward ? 0 : 1);
}

Tensor Chunk::add_to_residual(const ModelBlock& block, const LayerContext& layer, Tape& tape,
                              const Tensor& x) const {
  const RankContext& context = state_.context;
  const bool used =
      uses_block(context.job, context.microbatch_id(layer.visit.microbatch), block.name);
  const bool has_experts = block.kind == Kind::kMlp && context.job.model.experts > 0;
  if (!used && !has_experts) return x;
  Tape branch;
  const Tensor change = has_experts ? mixture_of_experts(layer, branch, x, block.layer, used)
                        : block.kind == Kind::kMlp ? dense_mlp(layer, branch, x)
                                                   : attend(layer, branch, x);
  tape.record([&context, branch = std::move(branch)](const Tensor& dy) {
    return context.maths.mapped({Formula::kSum}, dy, branch(dy));
  });
  return context.maths.mapped({Formula::kSum}, x, change);
}

Tensor Chunk::forward(Trace& trace, int microbatch, Tensor x, const LossTerms& loss) const {
  for (const ModelBlock& block : blocks_) {
    const Visit visit{{}, block.parameters, block.name, microbatch, instance(block, true)};
    const LayerContext& layer = trace.layers.emplace_back(LayerContext{
        state_.context, state_.shards, state_.weights, state_.gradients, trace.batch, visit});
    Tape& tape = trace.tapes.emplace_back();
    state_.weights.acquire(visit);
    if (block.kind == Kind::kEmbedding) {
      x = embed(layer, tape);
    } else if (block.kind == Kind::kHead) {
      predict(layer, tape, x, loss);
      x = {};
    } else {
      x = add_to_residual(block, layer, tape, x);
    }
    state_.weights.release(visit);
  }
  return x;
}

Tensor Chunk::backward(const Trace& trace, Tensor dy) const {
  state_.gradients.expect_now(parameters_);
  for (std::size_t i = blocks_.size(); i-- > 0;) {
    Visit visit = trace.layers[i].visit;
    visit.instance = instance(blocks_[i], false);
    // The embedding's backward pass does not read its weights.
    if (blocks_[i].kind != Kind::kEmbedding) state_.weights.acquire(visit);
    dy = trace.tapes[i](dy);
    state_.weights.release(visit);
    state_.gradients.block_done(visit);
  }
  return dy;
}

}  // namespace shardcheck
