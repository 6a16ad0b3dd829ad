#include "check/values/step_record.h"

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

ReportedPiece::ReportedPiece(GlobalRank rank, Snapshot snapshot)
    : step(snapshot.step),
      id{snapshot.what, snapshot.parameter, snapshot.state},
      piece{rank, snapshot.parameter < 0 ? Block{0, 1} : snapshot.block, snapshot.begin,
            std::move(snapshot.values)} {}

StepRecord::StepRecord(const Catalogue& catalogue, int step,
                       std::vector<std::vector<ReportedPiece>> reports)
    : catalogue_(catalogue), step_(step) {
  for (std::vector<ReportedPiece>& of_rank : reports) {
    for (auto& [unused, id, piece] : of_rank) {
      if (id.what == Observed::kRouting) {
        std::vector<int>& choices = routing_[{id.state, id.parameter}];
        choices.resize(std::max(choices.size(), piece.begin + piece.values.size()));
        std::transform(piece.values.begin(), piece.values.end(), choices.begin() + piece.begin,
                       [](double expert) { return static_cast<int>(expert); });
      } else if (id.what != Observed::kSavedCounters) {
        entry(id).pieces.push_back(std::move(piece));
      }
    }
    of_rank = std::vector<ReportedPiece>();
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
  return pieces.front().values.front();
}

}  // namespace shardcheck
