#include "frontends/scenario/read/node.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/errors.h"

namespace shardcheck {

Node Node::operator[](std::string_view key) const {
  return {value_ != nullptr ? find_member(*value_, key) : nullptr, child_path(path_, key)};
}

std::vector<Node> Node::items() const {
  std::vector<Node> nodes;
  if (!holds<Json::array_t>()) return nodes;
  for (const Json& item : *value_) {
    nodes.emplace_back(&item, item_path(path_, nodes.size()));
  }
  return nodes;
}

Words Node::keys() const {
  Words names;
  if (!holds<Json::object_t>()) return names;
  for (const auto& member : value_->items()) names.push_back(member.key());
  return names;
}

std::vector<int> Node::indices(int count, std::string_view what, int first) const {
  std::vector<int> values = list<int>();
  for (const int value : values) {
    if (value >= first && value < first + count) continue;
    if (count == 0) fail(fmt::format("{} is out of range: there are no {}", value, what));
    fail(fmt::format("{} is out of range: the {} are {} to {}", value, what, first,
                     first + count - 1));
  }
  return values;
}

Ranks Node::ranks(int world_size) const {
  Ranks members;
  for (const int rank : indices(world_size, "ranks")) members.push_back({rank});
  std::sort(members.begin(), members.end());
  const auto repeated = std::adjacent_find(members.begin(), members.end());
  if (repeated != members.end()) fail(fmt::format("rank {} is listed twice", repeated->value));
  return members;
}

Node Node::one_of(const Words& alternatives) const {
  Node found(nullptr, child_path(path_, alternatives.front()));
  for (const std::string& key : alternatives) {
    const Node candidate = (*this)[key];
    if (candidate && found) candidate.fail(fmt::format("{} is given too; keep one", found.path()));
    if (candidate) found = candidate;
  }
  return found;
}

void Node::allow_only(const Words& allowed, std::string_view owner) const {
  for (const std::string& key : keys()) {
    if (contains(allowed, key)) continue;
    (*this)[key].fail(fmt::format("{} does not take this key; it takes {}", owner, join(allowed)));
  }
}

void Node::fail(std::string_view cause) const {
  throw InputError(fmt::format("{}: {}", path_, cause));
}

}  // namespace shardcheck
