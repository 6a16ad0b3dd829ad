// Whether each element is held by exactly the ranks that the layout names.
#pragma once

#include "check/values/step_record.h"
#include "core/record/finding.h"

namespace shardcheck {

// What one rank should hold of one tensor.
struct Share {
  GlobalRank rank;
  Block block;
  std::int64_t begin = 0;
  std::int64_t size = 0;

  bool operator==(const Share&) const = default;
};

class Coverage {
 public:
  Coverage(const Catalogue& catalogue, const Placement& placement);

  const Placement& placement() const { return placement_; }
  std::optional<Finding> check(const TensorId& id, const HeldTensor& tensor) const;
  // The member of `rank`'s replica group whose ZeRO shard has this element of the whole parameter.
  std::optional<GlobalRank> owner(int parameter, GlobalRank rank, std::int64_t index) const;

 private:
  std::vector<Share> shares_due(const TensorId& id) const;

  const Catalogue& catalogue_;
  const Placement& placement_;
  std::vector<std::vector<Share>> owned_;  // by parameter: each holder's segment, if only empty
};

}  // namespace shardcheck
