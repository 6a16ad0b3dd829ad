// Replicas are held against each other as they arrive. Those that agree in every bit then share
// their memory, and are compared with the oracle once.
#pragma once

#include <map>
#include <mutex>
#include <tuple>

#include "frontends/scenario/compare/step_record.h"

namespace shardcheck {

class Replicas {
 public:
  // Gives `reported` the values of the first shard from its place, if they are the same.
  void share(ReportedShard& reported);
  void forget_up_to(int step);

 private:
  // Step, tensor, the block's four numbers, and the first element.
  using Place = std::tuple<int, TensorId, std::array<std::int64_t, 5>>;

  std::mutex mutex_;
  std::map<Place, SharedValues> first_;
};

}  // namespace shardcheck
