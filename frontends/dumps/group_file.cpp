#include <fmt/core.h>

#include "frontends/dumps/dump.h"
#include "frontends/dumps/dump_entry.h"
#include "frontends/dumps/limits.h"
#include "frontends/dumps/scan.h"

namespace shardcheck::traces {

Ranks read_members(Tree& tree, Datum list) {
  Ranks members;
  const auto add = [&](std::optional<std::int64_t> rank) {
    if (!rank || *rank < 0 || *rank >= kMostRanks || std::ssize(members) == kMostRanks) {
      throw InputError(fmt::format("ranks must be a list of numbers below {}", kMostRanks));
    }
    members.push_back({static_cast<int>(*rank)});
  };
  for (const Datum rank : tree.items(list)) add(read_integer(rank, "a rank"));
  std::string_view text = list.text();
  tree.spend(text.size());
  for (std::size_t at = 0; (at = text.find_first_not_of("[], ")) != std::string_view::npos;) {
    text.remove_prefix(at);
    add(consume_number(text));
  }
  if (sorted_set(members).size() != members.size()) throw InputError("a rank is listed twice");
  return members;
}

std::vector<DumpGroup> read_group_file(std::string_view text) {
  Tree tree = parse_json_tree(text);
  const Datum nested = tree.find(tree.root, "groups");
  const auto pairs =
      tree.items(nested.kind == Datum::Kind::kMap ? nested : tree.root, Datum::Kind::kMap);
  if (pairs.empty()) throw InputError(R"(expected names and ranks, as in {"1": [0, 2]})");
  std::vector<DumpGroup> groups;
  for (std::size_t index = 0; index < pairs.size(); index += 2) {
    const Datum value = pairs[index + 1];
    DumpGroup& group = groups.emplace_back();
    group.name = pairs[index].text().substr(0, kLongestName);
    group.description = tree.find(value, "desc").text().substr(0, kLongestName);
    naming(fmt::format("group \"{}\"", group.name), [&] {
      group.members =
          read_members(tree, value.kind == Datum::Kind::kMap ? tree.find(value, "ranks") : value);
      if (group.members.empty()) throw InputError("it has no ranks");
    });
  }
  return groups;
}

}  // namespace shardcheck::traces
