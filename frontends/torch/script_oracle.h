// Keeps the ranks' shards, and holds them against the tensors of the single process that runs next.
#pragma once

#include "check/values/pieces.h"
#include "core/record/result.h"
#include "frontends/torch/router.h"

namespace shardcheck::torch {

class ScriptOracle {
 public:
  // Takes any message of python/shardcheck/_oracle, and returns the answer if one is due.
  std::optional<Message> handle(const Origin& origin, const Message& message);

  bool has_shards() const { return !held_.empty(); }
  // Adds the finding, or the reason why there is no verdict.
  void conclude(Result& result) const;

 private:
  struct Held {
    HeldTensor tensor;
    bool required = false;  // the verdict cannot be clean unless it was compared
    bool same_shape = true;
  };

  void keep_shard(GlobalRank rank, const Message& message);
  Message check(const Origin& origin, const Message& message);
  std::optional<Finding> check_values(const HeldTensor& tensor, const Message& message);
  Message memos() const;

  std::map<std::pair<int, std::string>, Held> held_;  // by step and key
  std::map<GlobalRank, std::string> memos_;           // what the single process needs, unread
  std::optional<Finding> finding_;
  std::vector<std::string> also_wrong_;
  std::string doubt_;  // why the two runs cannot be compared
  std::map<int, StepSummary> steps_;
  PassSummary tally_{.name = "oracle"};
};

}  // namespace shardcheck::torch
