// The key-value store behind torch.distributed.Store.
#pragma once

#include <map>

#include "frontends/torch/message.h"

namespace shardcheck::torch {

class Store {
 public:
  // The first of `keys` that is not set.
  std::optional<std::string> missing(const std::vector<std::string>& keys) const;
  // Carries out a request that needs no waiting. The answer has a number and may have a payload.
  Message apply(const Message& request);
  // Whether a write has changed something since the last call.
  bool take_changed() { return std::exchange(changed_, false); }

 private:
  const std::string& write(const std::string& key, std::string value);
  std::string compare_and_set(const std::string& key, std::string_view expected,
                              std::string_view desired);

  std::map<std::string, std::string> values_;
  bool changed_ = false;
};

}  // namespace shardcheck::torch
