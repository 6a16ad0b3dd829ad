#include "core/comm/signature.h"

#include <algorithm>

namespace shardcheck {

std::vector<PiecePair> mismatched_pieces(std::span<const Pieces> members) {
  const auto like_the_first = [&](const Pieces& member) {
    return member.even() && member.even_piece == members.front().even_piece;
  };
  if (std::all_of(members.begin(), members.end(), like_the_first)) return {};

  std::vector<PiecePair> mismatched;
  const int size = static_cast<int>(members.size());
  for (int sender = 0; sender < size; ++sender) {
    for (int receiver = 0; receiver < size; ++receiver) {
      if (members[sender].to(receiver) == members[receiver].from(sender)) continue;
      mismatched.push_back({{sender}, {receiver}});
    }
  }
  return mismatched;
}

void add_lanes(const Signature& signature, const Group& group, bool batched,
               std::vector<Lane>& lanes) {
  const auto add = [&](int peer) {
    const Lane lane{group.id(), peer};
    if (std::find(lanes.begin(), lanes.end(), lane) == lanes.end()) lanes.push_back(lane);
  };
  if (signature.op == Op::kCreateGroup) return add(Lane::kCreation);
  if (is_transfer(signature.op)) add(signature.peer.value);
  if (batched || !is_transfer(signature.op)) add(Lane::kWholeGroup);
}

bool share_a_lane(std::span<const Lane> some, std::span<const Lane> others) {
  return std::find_first_of(some.begin(), some.end(), others.begin(), others.end()) != some.end();
}

}  // namespace shardcheck
