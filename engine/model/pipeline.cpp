// One stage's part in a step's forward and backward passes.
#include <fmt/core.h>

#include <deque>
#include <map>

#include "base/lists.h"
#include "engine/model/blocks.h"
#include "engine/model/workload.h"

namespace shardcheck {
namespace {

// Consecutive blocks of the network on one stage.
class Chunk {
 public:
  // What one microbatch's forward pass leaves for its backward pass.
  struct Trace {
    Microbatch batch;
    std::deque<LayerContext> layers;
    std::deque<Tape> tapes;
  };

  Chunk(const ModelState& state, int index) : state_(state) {
    const Placement& placement = state.rank.placement;
    const Model& model = state.rank.job.model;
    if (index == 0) add_block(Kind::kEmbedding, "embedding", 0);
    for (int layer = 0; layer < model.layers; ++layer) {
      if (placement.chunk_of_layer(layer) != index) continue;
      add_block(Kind::kAttention, fmt::format("layers.{}.attn", layer), layer);
      add_block(Kind::kMlp, fmt::format("layers.{}.mlp", layer), layer);
    }
    if (index == placement.chunk_count() - 1) add_block(Kind::kHead, "head", 0);
  }

  const std::vector<int>& parameters() const { return parameters_; }

  // `x` is undefined for the first chunk, and so is the result for the last; likewise backward.
  Tensor forward(Trace& trace, int microbatch, Tensor x, const LossTerms& loss) const {
    for (const ModelBlock& block : blocks_) {
      const Visit visit{{}, block.parameters, block.name, microbatch, instance(block, true)};
      const LayerContext& layer =
          trace.layers.emplace_back(LayerContext{state_, trace.batch, visit});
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

  Tensor backward(const Trace& trace, Tensor dy) const {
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

 private:
  enum class Kind : std::uint8_t { kEmbedding, kAttention, kMlp, kHead };
  struct ModelBlock {
    Kind kind = Kind::kEmbedding;
    std::string name;
    int layer = 0;
    std::vector<int> parameters;
  };

  void add_block(Kind kind, std::string name, int layer) {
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

  Tensor add_to_residual(const ModelBlock& block, const LayerContext& layer, Tape& tape,
                         const Tensor& x) const {
    const RankContext& context = state_.rank;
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

  // Tells apart the gathers and reductions of one bucket for different blocks and directions.
  static int instance(const ModelBlock& block, bool forward) {
    return (block.layer * 4 + static_cast<int>(block.kind)) * 2 + (forward ? 0 : 1);
  }

  ModelState state_;
  std::vector<ModelBlock> blocks_;
  std::vector<int> parameters_;
};

class Stage {
 public:
  Stage(const ModelState& state, double loss_scale) : context_(state.rank) {
    for (int local = 0; local < context_.parallel.chunks; ++local) {
      const Chunk& chunk =
          chunks_.emplace_back(state, local * context_.parallel.pp + context_.at.pp);
      state.gradients.expect_in_step(chunk.parameters());
    }
    if (context_.is_last_stage()) {
      loss_ = {count_step_tokens(), loss_scale, context_.maths.zeros(1, context_.precision.master)};
    }
  }

  void take_turn(const Turn& turn) {
    Tensor output;
    if (turn.work) output = compute(*turn.work);
    if (turn.work && context_.parallel.pp == 1) inputs_[turn.work->consumer()] = output;
    if (turn.sends || !turn.arrivals.empty()) hand_over(turn, output);
  }

  void report_loss() {
    if (!context_.is_last_stage()) return;
    context_.network.all_reduce({"loss.reduce_dp"}, context_.group(GroupKind::kDp), loss_.total);
    context_.observe(Phase::kLoss, context_.maths.to_host(loss_.total));
  }

 private:
  Microbatch load(int microbatch) const {
    return make_microbatch(context_.job, context_.microbatch_id(microbatch));
  }

  double count_step_tokens() const {
    const Launch& launch = context_.placement.launch();
    double tokens = 0;
    for (int microbatch = 0; microbatch < launch.microbatches; ++microbatch) {
      for (const int label : load(microbatch).labels) tokens += label == kNoLabel ? 0 : 1;
    }
    if (!context_.job.train.uneven_tokens) return tokens * launch.parallel.dp;
    const Tensor count = context_.maths.from_host({tokens}, DType::kInt64);
    context_.network.all_reduce({"loss.count_tokens"}, context_.group(GroupKind::kDp), count);
    return context_.maths.to_host(count);
  }

  Tensor compute(const ChunkPass& pass) {
    const Chunk& chunk = chunks_[pass.chunk / context_.parallel.pp];
    const Tensor input = inputs_[pass];
    inputs_.erase(pass);
    const std::pair key{pass.chunk, pass.microbatch};
    Chunk::Trace& trace = traces_[key];
    if (pass.forward) {
      trace.batch = load(pass.microbatch);
      return chunk.forward(trace, pass.microbatch, input, loss_);
    }
    Tensor gradient = chunk.backward(trace, input);
    traces_.erase(key);
    return gradient;
  }

  // A send or a receive of the input of `consumer`.
  Transfer transfer(std::string_view site, Op op, const ChunkPass& consumer,
                    const Tensor& tensor) const {
    const int chunk = op == Op::kSend ? consumer.chunk : consumer.producer().chunk;
    const Group& stages = context_.group(GroupKind::kPp);
    Call call{.op = op, .group = stages, .peer = stages.member({chunk % stages.size()})};
    (op == Op::kSend ? call.input : call.output) = tensor;
    const std::string_view subject = consumer.forward ? "activation" : "activation gradient";
    return {{site, {}, subject, consumer.microbatch, consumer.chunk}, std::move(call)};
  }

  // Rows of each arrival: what its sender says, or else what the data says.
  std::vector<std::int64_t> arriving_rows(const Turn& turn, const Tensor& output) const {
    const Maths& maths = context_.maths;
    if (!context_.parallel.exchange_shapes) {
      const int shares = context_.parallel.sequence_parallel ? context_.parallel.tp : 1;
      return transformed(turn.arrivals, [&](const ChunkPass& pass) {
        return std::ssize(load(pass.microbatch).tokens) / shares;
      });
    }
    std::vector<Transfer> shapes = transformed(turn.arrivals, [&](const ChunkPass& pass) {
      return transfer("pp.exchange_shape", Op::kRecv, pass, maths.zeros(2, DType::kInt64));
    });
    if (turn.sends) {
      const double hidden = context_.job.model.hidden;
      const Values shape{static_cast<double>(output.size()) / hidden, hidden};
      shapes.push_back(transfer("pp.exchange_shape", Op::kSend, turn.work->consumer(),
                                maths.from_host(shape, DType::kInt64)));
    }
    context_.network.exchange(shapes);
    return transformed(std::span(shapes).first(turn.arrivals.size()), [&](const Transfer& shape) {
      return static_cast<std::int64_t>(maths.to_host(shape.call.output));
    });
  }

  void hand_over(const Turn& turn, const Tensor& output) {
    const std::vector<std::int64_t> rows = arriving_rows(turn, output);
    std::vector<Transfer> transfers;
    if (turn.sends) {
      transfers.push_back(transfer("pp.send", Op::kSend, turn.work->consumer(), output));
    }
    for (std::size_t i = 0; i < rows.size(); ++i) {
      const Tensor& input = inputs_[turn.arrivals[i]] =
          context_.maths.zeros(rows[i] * context_.job.model.hidden, context_.precision.working);
      transfers.push_back(transfer("pp.recv", Op::kRecv, turn.arrivals[i], input));
    }
    context_.network.exchange(transfers);
  }

  RankContext& context_;
  std::deque<Chunk> chunks_;
  LossTerms loss_;
  std::map<ChunkPass, Tensor> inputs_;
  std::map<std::pair<int, int>, Chunk::Trace> traces_;  // by chunk and microbatch
};

}  // namespace

void run_pipeline(const ModelState& state, double loss_scale,
                  const std::function<void(int)>& after_microbatch) {
  const int stage_index = state.rank.at.pp;
  Stage stage(state, loss_scale);
  for (const Turn& turn : state.rank.plan.timetable[stage_index]) {
    stage.take_turn(turn);
    if (turn.work && !turn.work->forward && turn.work->chunk == stage_index) {
      after_microbatch(turn.work->microbatch);
    }
  }
  stage.report_loss();
}

}  // namespace shardcheck
