#include "core/job/mesh.h"

#include "base/lists.h"

namespace shardcheck {
namespace {

std::vector<RankDigit> digits_of(const Parallel& parallel) {
  std::vector<RankDigit> digits;
  int rank_stride = parallel.world_size();
  const AxisList order = parse_order(parallel.order).value();
  for (const Axis* axis : order) {
    RankDigit digit{axis, axis->adds_ranks() ? axis : find_axis(axis->divides),
                    parallel.*axis->degree};
    for (const Axis* part : parts_of(*digit.whole)) {
      if (part == axis) break;
      digit.coordinate_stride *= parallel.*part->degree;
    }
    if (axis->adds_ranks()) digit.size /= digit.coordinate_stride;
    digit.rank_stride = rank_stride /= digit.size;
    digits.push_back(digit);
  }
  return digits;
}

Coordinates coordinates_of(int rank, const std::vector<RankDigit>& digits,
                           const Parallel& parallel) {
  Coordinates at;
  for (const RankDigit& digit : digits) {
    at.*digit.whole->coordinate += digit.of(rank) * digit.coordinate_stride;
    if (digit.axis != digit.whole) at.*digit.axis->coordinate = digit.of(rank);
  }
  const int slot = at.dp * parallel.tp + at.tp;
  at.edp = slot / parallel.expert_tp / parallel.ep;
  at.ep = slot / parallel.expert_tp % parallel.ep;
  at.etp = slot % parallel.expert_tp;
  return at;
}

// The first of the ranks that differ from `rank` only along the axis `name`.
int first_along(std::string_view name, int rank, const Mesh& mesh) {
  for (const RankDigit& digit : mesh.digits()) {
    if (digit.axis->name != name && digit.whole->name != name) continue;
    rank -= digit.of(rank) * digit.rank_stride;
  }
  return rank;
}

// Ranks with equal keys share a group.
std::array<int, 3> group_key(GroupKind kind, int rank, const Mesh& mesh) {
  if (kind == GroupKind::kWorld) return {};
  if (kind < GroupKind::kEdp) return {first_along(axis_of(kind).name, rank, mesh)};
  const int stage = first_along("dp", first_along("tp", rank, mesh), mesh);
  const Coordinates& at = mesh.coordinates({rank});
  if (kind == GroupKind::kEdp) return {stage, at.ep, at.etp};
  return {stage, at.edp, kind == GroupKind::kEtp ? at.ep : 0};
}

}  // namespace

Mesh::Mesh(const Parallel& parallel)
    : parallel_(parallel), digits_(digits_of(parallel)), coordinates_(parallel.world_size()) {
  for (int rank = 0; rank < world_size(); ++rank) {
    coordinates_[rank] = coordinates_of(rank, digits_, parallel);
  }
  const Group world = Group::world(world_size());
  for (std::size_t index = 0; index < kGroupAxes.size(); ++index) {
    const auto kind = static_cast<GroupKind>(index);
    const auto key_of = [&](GlobalRank rank) { return group_key(kind, rank.value, *this); };
    splits_.emplace_back(axis_of(kind).name, classes_by(world.members(), key_of), world.size());
  }
  for (const Axis* axis : listed_axes()) axes_.push_back(along(*axis));
}

GlobalRank Mesh::rank_at(const Coordinates& at) const {
  int rank = 0;
  for (const RankDigit& digit : digits_) {
    rank += at.*digit.whole->coordinate / digit.coordinate_stride % digit.size * digit.rank_stride;
  }
  return {rank};
}

std::vector<GroupKind> Mesh::group_kinds(bool has_experts) const {
  std::vector<GroupKind> kinds;
  for (std::size_t index = group_index("self") + 1; index < kGroupAxes.size(); ++index) {
    const auto kind = static_cast<GroupKind>(index);
    const bool used = kind < GroupKind::kEdp ? axis_of(kind).in_use(parallel_) : has_experts;
    if (used) kinds.push_back(kind);
  }
  return kinds;
}

MeshAxis Mesh::along(const Axis& axis) const {
  return {axis.name, transformed(coordinates_, axis.coordinate)};
}

}  // namespace shardcheck
