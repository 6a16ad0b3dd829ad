#include "core/job/mesh.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

namespace shardcheck {
namespace {

// Ranks with equal keys share a group.
std::array<int, 3> group_key(GroupKind kind, const Coordinates& at) {
  switch (kind) {
    case GroupKind::kSelf:
      return {at.pp, at.dp, at.tp};
    case GroupKind::kDp:
      return {at.pp, at.tp};
    case GroupKind::kTp:
      return {at.pp, at.dp};
    case GroupKind::kPp:
      return {at.dp, at.tp};
    case GroupKind::kEdp:
      return {at.pp, at.ep, at.etp};
    case GroupKind::kEp:
      return {at.pp, at.edp};
    case GroupKind::kEtp:
      return {at.pp, at.edp, at.ep};
    case GroupKind::kWorld:
      break;
  }
  return {};
}

GroupSplit make_split(GroupKind kind, const std::vector<Coordinates>& coordinates) {
  const int world_size = static_cast<int>(coordinates.size());
  std::map<std::array<int, 3>, std::size_t> group_of_key;
  std::vector<Ranks> members;
  for (int rank = 0; rank < world_size; ++rank) {
    const auto [entry, added] =
        group_of_key.try_emplace(group_key(kind, coordinates[rank]), members.size());
    if (added) members.emplace_back();
    members[entry->second].push_back({rank});
  }
  return {std::string(name_of(kind)), std::move(members), world_size};
}

}  // namespace

Mesh::Mesh(const Parallel& parallel) : parallel_(parallel), coordinates_(parallel.world_size()) {
  const int etp = parallel.expert_tp;
  for (int pp = 0; pp < parallel.pp; ++pp) {
    for (int slot = 0; slot < parallel.dp * parallel.tp; ++slot) {
      const Coordinates at{.dp = slot / parallel.tp,
                           .tp = slot % parallel.tp,
                           .pp = pp,
                           .edp = slot / etp / parallel.ep,
                           .ep = slot / etp % parallel.ep,
                           .etp = slot % etp};
      coordinates_[rank_at(at.dp, at.tp, at.pp).value] = at;
    }
  }
  for (std::size_t kind = 0; kind < names_of(GroupKind{}).size(); ++kind) {
    splits_.push_back(make_split(static_cast<GroupKind>(kind), coordinates_));
  }
  axes_ = {{"dp"}, {"pp"}, {"ep"}, {"tp"}};
  for (const Coordinates& at : coordinates_) {
    const std::array along{at.dp, at.pp, at.ep, at.tp};
    for (std::size_t i = 0; i < along.size(); ++i) axes_[i].coordinates.push_back(along[i]);
  }
}

GlobalRank Mesh::rank_at(int dp, int tp, int pp) const {
  const int ep = parallel_.ep;
  const std::array sizes{parallel_.dp / ep, parallel_.pp, ep, parallel_.tp};
  const std::array indices{dp / ep, pp, dp % ep, tp};
  int rank = 0;
  for (const Axis axis : parallel_.order) {
    rank = rank * sizes[static_cast<int>(axis)] + indices[static_cast<int>(axis)];
  }
  return {rank};
}

}  // namespace shardcheck
