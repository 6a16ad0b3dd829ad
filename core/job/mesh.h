// Where each rank sits, and which groups it belongs to.
#pragma once

#include <string>
#include <vector>

#include "core/comm/axes.h"
#include "core/comm/group.h"
#include "core/job/job.h"

namespace shardcheck {

// The dp * tp ranks of a stage are seen a second time as edp * ep * etp, for the experts.
struct Coordinates {
  int dp = 0;
  int tp = 0;
  int pp = 0;
  int edp = 0;  // which copy of its experts the rank holds
  int ep = 0;   // which experts
  int etp = 0;  // which slice of each
};

enum class GroupKind : std::uint8_t {
  kWorld,
  kSelf,
  kDp,
  kTp,
  kPp,
  kEdp,
  kEp,  // the ep * etp ranks that together hold one copy of all experts
  kEtp,
};
constexpr auto names_of(GroupKind /*unused*/) {
  return std::array{"world", "self", "dp", "tp", "pp", "edp", "ep", "etp"};
}

class Mesh {
 public:
  explicit Mesh(const Parallel& parallel);

  const Parallel& parallel() const { return parallel_; }
  int world_size() const { return parallel_.world_size(); }
  int edp() const { return parallel_.dp * parallel_.tp / (parallel_.ep * parallel_.expert_tp); }

  const Coordinates& coordinates(GlobalRank rank) const { return coordinates_.at(rank.value); }
  GlobalRank rank_at(int dp, int tp, int pp) const;

  const GroupSplit& split(GroupKind kind) const { return splits_[static_cast<int>(kind)]; }
  const Group& group(GroupKind kind, GlobalRank rank) const { return *split(kind).group_of(rank); }

  const Axes& axes() const { return axes_; }

 private:
  Parallel parallel_;
  std::vector<Coordinates> coordinates_;
  std::vector<GroupSplit> splits_;
  Axes axes_;
};

}  // namespace shardcheck
