#include "config/node.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/errors.h"
#include "core/glob.h"

namespace shardcheck {
namespace {

// A glob that starts or ends with a star is compared with that much of each name only.
std::string nearest_to_glob(std::string_view glob, const Words& names) {
  const bool open_start = glob.starts_with('*');
  const bool open_end = !open_start && glob.ends_with('*');
  if (open_start) glob.remove_prefix(1);
  if (open_end) glob.remove_suffix(1);
  Words parts;
  for (const std::string& name : names) {
    const std::size_t kept =
        open_start || open_end ? std::min(glob.size(), name.size()) : name.size();
    parts.push_back(name.substr(open_start ? name.size() - kept : 0, kept));
  }
  return names[&nearest(glob, parts) - parts.data()];
}

}  // namespace

Node Node::operator[](std::string_view key) const {
  return {value_ != nullptr ? value_->find(key) : nullptr, child_path(path_, key)};
}

std::vector<Node> Node::items() const {
  std::vector<Node> nodes;
  if (!holds<Value::List>()) return nodes;
  for (const Value& item : *value_->get_if<Value::List>()) {
    nodes.emplace_back(&item, item_path(path_, nodes.size()));
  }
  return nodes;
}

Words Node::keys() const {
  Words names;
  if (!holds<Value::Object>()) return names;
  for (const Member& member : *value_->get_if<Value::Object>()) names.push_back(member.key);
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

Words Node::globs(const Words& names, std::string_view what) const {
  Words patterns = list<std::string>();
  for (const std::string& pattern : patterns) {
    const Words alone{pattern};
    const auto matches = [&alone](const std::string& name) { return matches_any(alone, name); };
    if (std::any_of(names.begin(), names.end(), matches)) continue;
    fail(fmt::format("{} matches no {}; {}", in_quotes(pattern), what,
                     names.empty()
                         ? "the model has none"
                         : "the nearest is " + in_quotes(nearest_to_glob(pattern, names))));
  }
  return patterns;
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

void require_divisible(const Size& size, const Size& divisor, std::string_view reason) {
  if (size.value % divisor.value == 0) return;
  throw InputError(fmt::format("{} {} is not divisible by {} {}{}", size.key, size.value,
                               divisor.key, divisor.value, reason));
}

void require_within_limit(std::string_view what, double amount, std::int64_t limit,
                          std::string_view unit) {
  if (amount <= static_cast<double>(limit)) return;
  throw InputError(
      fmt::format("{}: {:.0f} {} are past the limit of {}", what, amount, unit, limit));
}

}  // namespace shardcheck
