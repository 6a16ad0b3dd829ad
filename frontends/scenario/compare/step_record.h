// All that the ranks reported of one step, sorted by tensor.
#pragma once

#include <map>

#include "core/job/snapshot.h"

namespace shardcheck {

struct TensorId {
  Phase what = Phase::kLoss;
  int parameter = -1;
  int state = -1;

  auto operator<=>(const TensorId&) const = default;

  bool is_saved() const { return what == Phase::kSavedMaster || what == Phase::kSavedState; }
};

// The job's tensors: their names, shapes and forms.
class Catalogue {
 public:
  explicit Catalogue(const Job& job);

  const std::vector<Parameter>& parameters() const { return parameters_; }
  const std::vector<int>& trainable() const { return trainable_; }
  StateForm form(const TensorId& id) const;
  // With no shards yet.
  ShardedTensor describe(const TensorId& id, int step) const;
  OptimizerStates zero_states() const;

 private:
  std::vector<Parameter> parameters_;
  std::vector<int> trainable_;
  std::vector<std::vector<StateSpec>> states_;
};

// A snapshot, as the comparison keeps it.
struct ReportedShard {
  int step = 0;
  TensorId id;
  Shard shard;
};

class StepRecord {
 public:
  // `reports` has one list for each rank.
  StepRecord(const Catalogue& catalogue, int step, std::vector<std::vector<ReportedShard>> reports);

  int step() const { return step_; }
  // With no shards if no rank reported it.
  ShardedTensor& operator[](const TensorId& id);
  // A scalar, as its lowest holder has it.
  std::optional<double> scalar(Phase what);
  const std::map<TensorId, ShardedTensor>& tensors() const { return tensors_; }
  const Routing& routing() const { return routing_; }

 private:
  const Catalogue& catalogue_;
  int step_;
  std::map<TensorId, ShardedTensor> tensors_;
  Routing routing_;
};

}  // namespace shardcheck
