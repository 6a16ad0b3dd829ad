// A rank's optimizer states: their update, and their way into and out of a checkpoint.
// States shaped as the parameter are cut as it is. Row and column states span the rank's tp slice,
// and every rank that shares the parameter keeps them.
#pragma once

#include "engine/optim/whole_tensor.h"
#include "engine/zero/gradient_store.h"
#include "engine/zero/weights.h"

namespace shardcheck {

class ShardedOptimizer {
 public:
  ShardedOptimizer(RankContext& context, const Shards& shards, const Weights& weights,
                   const GradientStore& gradients);

  void update();
  void observe(int step) const;

  int update_count() const { return update_count_; }
  // Records whole master weights and states as snapshots.
  void save() const;
  void load(const OptimizerStates& saved, int update_count);

 private:
  struct Entry {
    const LocalParameter* parameter = nullptr;
    std::vector<StateForm> forms;
    std::vector<Tensor> states;
  };

  void update(const Entry& entry);
  Tensor place_for_saving(const LocalParameter& parameter, const Tensor& held) const;
  void save(Snapshot snapshot, const LocalParameter& parameter, WholeTensor& whole,
            const Tensor& held, StateForm form) const;

  RankContext& context_;
  const Weights& weights_;
  const GradientStore& gradients_;
  std::vector<Entry> entries_;
  int update_count_ = 0;
};

}  // namespace shardcheck
