#include "frontends/scenario/compare/step_record.h"

#include <algorithm>

namespace shardcheck {

Catalogue::Catalogue(const Job& job) : parameters_(list_parameters(job)) {
  for (const Parameter& parameter : parameters_) {
    if (parameter.trainable) trainable_.push_back(static_cast<int>(states_.size()));
    states_.push_back(list_states(job.optimizer, parameter));
  }
}

StateForm Catalogue::form(const TensorId& id) const {
  return id.state < 0 ? StateForm::kPerElement : states_[id.parameter][id.state].form;
}

ShardedTensor Catalogue::describe(const TensorId& id, int step) const {
  ShardedTensor tensor{{step, id.what, std::string(name_of(id.what))}};
  if (id.parameter < 0) return tensor;
  const Parameter& parameter = parameters_.at(id.parameter);
  tensor.key.name += "." + parameter.name;
  tensor.shape = parameter.shape;
  if (id.state >= 0) {
    const StateSpec& state = states_[id.parameter].at(id.state);
    tensor.key.name += "." + state.key;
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
                       std::vector<std::vector<ReportedShard>> reports)
    : catalogue_(catalogue), step_(step) {
  for (std::vector<ReportedShard>& of_rank : reports) {
    for (auto& [unused, id, shard] : of_rank) {
      if (id.what == Phase::kRouting) {
        std::vector<int>& choices = routing_[{id.state, id.parameter}];
        choices.resize(std::max(choices.size(), shard.begin + shard.values.size()));
        std::transform(shard.values.begin(), shard.values.end(), choices.begin() + shard.begin,
                       [](double expert) { return static_cast<int>(expert); });
      } else if (id.what != Phase::kOther) {
        (*this)[id].shards.push_back(std::move(shard));
      }
    }
    of_rank = std::vector<ReportedShard>();
  }
}

ShardedTensor& StepRecord::operator[](const TensorId& id) {
  auto found = tensors_.find(id);
  if (found == tensors_.end()) found = tensors_.emplace(id, catalogue_.describe(id, step_)).first;
  return found->second;
}

std::optional<double> StepRecord::scalar(Phase what) {
  const std::vector<Shard>& shards = (*this)[{what}].shards;
  if (shards.empty()) return std::nullopt;
  return shards.front().values.front();
}

}  // namespace shardcheck
