// The run's own values as last checked, by name, for a front end that keeps no state of its own.
#pragma once

#include <map>

#include "core/record/shard.h"

namespace shardcheck {

class LatestValues {
 public:
  void keep(const TensorKey& key, Values values) { by_name_[key.name] = std::move(values); }

  // For Expected::previous. A clipped gradient comes from the gradient of the same parameter.
  const Values* before(const ShardedTensor& tensor) const {
    std::string name = tensor.key.name;
    if (tensor.key.phase == Phase::kClipped)
      name.replace(0, name.find('.'), name_of(Phase::kGradient));
    const auto found = by_name_.find(name);
    const bool fits = found != by_name_.end() && std::ssize(found->second) == tensor.size();
    return fits ? &found->second : nullptr;
  }

 private:
  std::map<std::string, Values> by_name_;
};

}  // namespace shardcheck
