// All that the ranks reported of one step, sorted by tensor.
#pragma once

#include <map>

#include "check/values/pieces.h"

namespace shardcheck {

struct TensorId {
  Observed what = Observed::kLoss;
  int parameter = -1;
  int state = -1;

  auto operator<=>(const TensorId&) const = default;
};

// The job's tensors: their names, shapes and forms.
class Catalogue {
 public:
  explicit Catalogue(const Job& job);

  const std::vector<Parameter>& parameters() const { return parameters_; }
  const std::vector<int>& trainable() const { return trainable_; }
  const std::vector<StateSpec>& states(int parameter) const { return states_[parameter]; }
  StateForm form(const TensorId& id) const;
  // With no pieces yet.
  HeldTensor describe(const TensorId& id) const;
  OptimizerStates zero_states() const;

 private:
  std::vector<Parameter> parameters_;
  std::vector<int> trainable_;
  std::vector<std::vector<StateSpec>> states_;
};

// A snapshot, as the comparison keeps it.
struct ReportedPiece {
  ReportedPiece(GlobalRank rank, Snapshot snapshot);

  int step;
  TensorId id;
  Piece piece;
};

class StepRecord {
 public:
  // `reports` has one list for each rank.
  StepRecord(const Catalogue& catalogue, int step, std::vector<std::vector<ReportedPiece>> reports);

  int step() const { return step_; }
  // With no pieces if no rank reported it.
  const HeldTensor& operator[](const TensorId& id);
  // A scalar, as its lowest holder has it.
  std::optional<double> scalar(Observed what);
  const std::map<TensorId, HeldTensor>& tensors() const { return tensors_; }
  const Routing& routing() const { return routing_; }

 private:
  HeldTensor& entry(const TensorId& id);

  const Catalogue& catalogue_;
  int step_;
  std::map<TensorId, HeldTensor> tensors_;
  Routing routing_;
};

}  // namespace shardcheck
