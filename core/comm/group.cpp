#include "core/comm/group.h"

#include <algorithm>

#include "base/random.h"

namespace shardcheck {

Group::Group(std::string name, Ranks members) {
  Data data{std::move(name), sorted_set(std::move(members))};
  RandomStream hash = RandomStream(data.members.size()).at(data.name);
  for (const GlobalRank member : data.members) hash = hash.at(member.value);
  data.id = hash.bits();
  data_ = std::make_shared<const Data>(std::move(data));
}

Group Group::world(int size) {
  Ranks members(size);
  for (int rank = 0; rank < size; ++rank) members[rank].value = rank;
  return {"world", std::move(members)};
}

Group Group::twin(std::string_view purpose) const {
  Group other = *this;
  other.data_ =
      std::make_shared<const Data>(Data{name(), members(), RandomStream(id()).at(purpose).bits()});
  return other;
}

std::optional<GroupRank> Group::rank_of(GlobalRank rank) const {
  const auto found = std::lower_bound(members().begin(), members().end(), rank);
  if (found == members().end() || *found != rank) return std::nullopt;
  return GroupRank{static_cast<int>(found - members().begin())};
}

GroupSplit::GroupSplit(const std::string& name, std::vector<Ranks> members, int world_size) {
  Data data{name, {}, std::vector<int>(world_size, -1)};
  RandomStream hash = RandomStream(members.size()).at(name);
  for (Ranks& ranks : members) {
    for (const GlobalRank rank : ranks) {
      data.group_of_rank.at(rank.value) = static_cast<int>(data.groups.size());
    }
    const Group& group = data.groups.emplace_back(name, std::move(ranks));
    hash = hash.at(static_cast<std::int64_t>(group.id()));
  }
  data.id = hash.bits();
  data_ = std::make_shared<const Data>(std::move(data));
}

const Group* GroupSplit::group_of(GlobalRank rank) const {
  const int index = data_->group_of_rank.at(rank.value);
  return index < 0 ? nullptr : &data_->groups[index];
}

}  // namespace shardcheck
