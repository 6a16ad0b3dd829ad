// What the engine's layout gives each rank of each tensor, in the value checker's terms.
#pragma once

#include "check/values/expected.h"
#include "frontends/scenario/compare/step_record.h"

namespace shardcheck {

class LayoutShares {
 public:
  LayoutShares(const Catalogue& catalogue, const Placement& placement);

  const Placement& placement() const { return placement_; }
  Topology topology() const;
  Ownership ownership(const TensorId& id) const;
  // The groups among which ZeRO shares a parameter.
  const GroupSplit& replicas(int parameter) const;

 private:
  std::vector<Share> shares_due(const TensorId& id) const;

  const Catalogue& catalogue_;
  const Placement& placement_;
  std::vector<std::vector<Share>> owned_;  // by parameter: each holder's segment, if only empty
};

}  // namespace shardcheck
