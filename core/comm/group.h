#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/comm/rank.h"

namespace shardcheck {

// A set of ranks that communicate. Immutable, and cheap to copy.
class Group {
 public:
  // Members are sorted, as torch.distributed sorts them. Disjoint groups may share a name.
  Group(std::string name, Ranks members);
  static Group world(int size);
  // A group of the same name and members, whose calls never meet this one's, nor queue behind them.
  Group twin(std::string_view purpose) const;

  const std::string& name() const { return data_->name; }
  const Ranks& members() const { return data_->members; }
  int size() const { return static_cast<int>(members().size()); }
  // A hash of name and members: the same in every process.
  std::uint64_t id() const { return data_->id; }

  std::optional<GroupRank> rank_of(GlobalRank rank) const;
  GlobalRank member(GroupRank rank) const { return members().at(rank.value); }

  bool operator==(const Group& other) const { return id() == other.id(); }

 private:
  struct Data {
    std::string name;
    Ranks members;
    std::uint64_t id = 0;
  };
  std::shared_ptr<const Data> data_;
};

// Disjoint groups of one name, made by one call: a single group, or the split of a whole axis.
class GroupSplit {
 public:
  GroupSplit(const std::string& name, std::vector<Ranks> members, int world_size);

  const std::string& name() const { return data_->name; }
  const std::vector<Group>& groups() const { return data_->groups; }
  std::uint64_t id() const { return data_->id; }
  // Null for a rank that is left out.
  const Group* group_of(GlobalRank rank) const;

 private:
  struct Data {
    std::string name;
    std::vector<Group> groups;
    std::vector<int> group_of_rank;
    std::uint64_t id = 0;
  };
  std::shared_ptr<const Data> data_;
};

}  // namespace shardcheck
