// Where each rank sits, and which groups it belongs to.
#pragma once

#include <algorithm>
#include <vector>

#include "core/comm/axes.h"
#include "core/comm/group.h"
#include "core/job/job.h"

namespace shardcheck {

// What a group may run along: everything, nothing, an axis, or one of the experts' coordinates.
inline constexpr auto kGroupAxes = [] {
  std::array<Axis, kAxes.size() + 4> all{Axis{"world"}, Axis{"self"}};
  const auto is_dense = [](const Axis& axis) { return axis.degree != &Parallel::ep; };
  std::ranges::copy(std::array{Axis{"edp", nullptr, &Coordinates::edp}, *find_axis("ep"),
                               Axis{"etp", nullptr, &Coordinates::etp}},
                    std::copy_if(kAxes.begin(), kAxes.end(), all.begin() + 2, is_dense));
  return all;
}();

constexpr std::uint8_t group_index(std::string_view name) {
  return std::ranges::find(kGroupAxes, name, &Axis::name) - kGroupAxes.begin();
}

// An index into kGroupAxes. Only the kinds that code asks for by name need an enumerator.
enum class GroupKind : std::uint8_t {
  kWorld,
  kSelf,
  kDp = group_index("dp"),
  kTp = group_index("tp"),
  kPp = group_index("pp"),
  kEdp = group_index("edp"),
  kEp,  // the ep * etp ranks that together hold one copy of all experts
  kEtp,
};
constexpr auto names_of(GroupKind /*unused*/) {
  std::array<const char*, kGroupAxes.size()> names{};
  std::ranges::transform(kGroupAxes, names.begin(), &Axis::name);
  return names;
}
constexpr const Axis& axis_of(GroupKind kind) { return kGroupAxes[static_cast<int>(kind)]; }

// A rank's number has a digit for each axis. That of an axis with parts is what they leave of it.
struct RankDigit {
  const Axis* axis = nullptr;
  const Axis* whole = nullptr;  // the axis itself, or the one that it divides
  int size = 1;
  int rank_stride = 1;
  int coordinate_stride = 1;  // along `whole`

  int of(int rank) const { return rank / rank_stride % size; }
};

class Mesh {
 public:
  explicit Mesh(const Parallel& parallel);

  const Parallel& parallel() const { return parallel_; }
  int world_size() const { return static_cast<int>(coordinates_.size()); }
  int edp() const { return parallel_.dp * parallel_.tp / (parallel_.ep * parallel_.expert_tp); }

  // Slowest first.
  const std::vector<RankDigit>& digits() const { return digits_; }
  const Coordinates& coordinates(GlobalRank rank) const { return coordinates_.at(rank.value); }
  // Reads only the coordinates of axes that add ranks.
  GlobalRank rank_at(const Coordinates& at) const;

  // The kinds that a job has, apart from the world and self.
  std::vector<GroupKind> group_kinds(bool has_experts) const;
  const GroupSplit& split(GroupKind kind) const { return splits_[static_cast<int>(kind)]; }
  const Group& group(GroupKind kind, GlobalRank rank) const { return *split(kind).group_of(rank); }

  MeshAxis along(const Axis& axis) const;
  const Axes& axes() const { return axes_; }

 private:
  Parallel parallel_;
  std::vector<RankDigit> digits_;
  std::vector<Coordinates> coordinates_;
  std::vector<GroupSplit> splits_;
  Axes axes_;
};

}  // namespace shardcheck
