// Keeps the ranks' shards, and hands them to the value checker as the single process that runs next
// comes to each tensor.
#pragma once

#include "check/values/latest_values.h"
#include "check/values/value_checker.h"
#include "frontends/torch/router.h"

namespace shardcheck::torch {

class ScriptOracle {
 public:
  explicit ScriptOracle(int world_size) : checker_({world_size}) {}

  // Takes any message of python/shardcheck/_oracle, and returns the answer if one is due.
  std::optional<Message> handle(const Origin& origin, const Message& message);

  bool has_shards() const { return !held_.empty(); }
  // Adds the finding, or the reason why there is no verdict.
  void conclude(Result& result) const;

 private:
  struct Held {
    ShardedTensor tensor;
    bool same_shape = true;
  };

  void keep_shard(GlobalRank rank, const Message& message);
  Message compare(const Origin& origin, const Message& message);
  std::optional<Assembled> check(const Held& held, const Message& message, std::string_view site);
  void summarise(const ShardedTensor& tensor, const Values& expected);
  Message records() const;

  std::map<TensorKey, Held> held_;
  std::map<GlobalRank, std::string> records_;  // what the single process needs, unread
  ValueChecker checker_;
  LatestValues latest_;
  bool replicas_agree_ = true;  // bit for bit, in every tensor so far
  std::string doubt_;           // why the two runs cannot be compared
  std::map<int, StepSummary> steps_;
};

}  // namespace shardcheck::torch
