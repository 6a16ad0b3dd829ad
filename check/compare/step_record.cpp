#include "check/compare/step_record.h"

#include <algorithm>

namespace shardcheck {
namespace {

// The name of a scalar, or what goes before the name of a parameter.
const char* prefix_of(Observed what) {
  constexpr std::array kPrefixes{"routing", "loss",           "overflow",      "loss_scale",
                                 "grad.",   "grad_norm",      "clipped_grad.", "state.",
                                 "param.",  "working_param.", "saved.param.",  "saved.state.",
                                 "counters"};
  return kPrefixes.at(static_cast<std::size_t>(what));
}

}  // namespace

Catalogue::Catalogue(const Job& job) : parameters_(list_parameters(job)) {
  for (const Parameter& parameter : parameters_) {
    if (parameter.trainable) trainable_.push_back(static_cast<int>(states_.size()));
    states_.push_back(list_states(job.optimizer, parameter));
  }
}

StateForm Catalogue::form(const TensorId& id) const {
  return id.state < 0 ? StateForm::kPerElement : states_[id.parameter][id.state].form;
}

HeldTensor Catalogue::describe(const TensorId& id) const {
  HeldTensor tensor{prefix_of(id.what)};
  if (id.parameter < 0) return tensor;
  const Parameter& parameter = parameters_.at(id.parameter);
  tensor.name += parameter.name;
  tensor.shape = parameter.shape;
  if (id.state >= 0) {
    const StateSpec& state = states_[id.parameter].at(id.state);
    tensor.name += "." + state.key;
    tensor.shape = state.shape;
  }
  if (form(id) == StateForm::kPerElement) tensor.columns = parameter.cols();
  return tensor;
}

OptimizerStates Catalogue::zero_states() const {
  OptimizerStates zeros(parameters_.size());
  for (const int parameter : trainable_) {
    for (const StateSpec& state : states_[parameter]) {
      zeros[parameter].emplace_back(element_count(state.shape));
    }
  }
  return zeros;
}

StepRecord::StepRecord(const Catalogue& catalogue, int step,
                       std::vector<std::vector<Snapshot>> snapshots)
    : catalogue_(catalogue), step_(step) {
  for (int rank = 0; rank < std::ssize(snapshots); ++rank) {
    for (Snapshot& snapshot : snapshots[rank]) {
      if (snapshot.what == Observed::kSavedCounters) continue;
      if (snapshot.what == Observed::kRouting) {
        std::vector<int>& choices = routing_[{snapshot.state, snapshot.parameter}];
        choices.resize(std::max(choices.size(), snapshot.begin + snapshot.values.size()));
        std::transform(snapshot.values.begin(), snapshot.values.end(),
                       choices.begin() + snapshot.begin,
                       [](double expert) { return static_cast<int>(expert); });
        continue;
      }
      if (snapshot.parameter < 0) snapshot.block = {0, 1};
      entry({snapshot.what, snapshot.parameter, snapshot.state})
          .pieces.push_back({{rank}, snapshot.block, snapshot.begin, std::move(snapshot.values)});
    }
    snapshots[rank] = std::vector<Snapshot>();
  }
}

HeldTensor& StepRecord::entry(const TensorId& id) {
  auto found = tensors_.find(id);
  if (found == tensors_.end()) found = tensors_.emplace(id, catalogue_.describe(id)).first;
  return found->second;
}

const HeldTensor& StepRecord::operator[](const TensorId& id) { return entry(id); }

std::optional<double> StepRecord::scalar(Observed what) {
  const std::vector<Piece>& pieces = entry({what}).pieces;
  if (pieces.empty()) return std::nullopt;
  return pieces.front().values.at(0);
}

}  // namespace shardcheck
