#include <fmt/core.h>

#include <map>
#include <numeric>
#include <set>

#include "frontends/scenario/read/sections.h"
#include "frontends/scenario/read/size_limits.h"

namespace shardcheck {
namespace {

constexpr int kWorld = -1;

// The keys that an op takes beyond those of every line.
std::string_view keys_of(std::string_view op) {
  if (op == "all_reduce" || op == "reduce_scatter") return "group count dtype reduce_op async";
  if (op == "reduce") return "group count dtype reduce_op root async";
  if (op == "broadcast") return "group count dtype root async";
  if (op == "all_gather" || op == "barrier") return "group count dtype async";
  if (op == "all_to_all") return "group count dtype send_counts recv_counts async";
  if (op == "send" || op == "recv") return "group count dtype peer async";
  if (op == "batch") return "calls group count dtype async";
  return op == "fail" ? "message" : "handle";
}

Node required(const Node& line, std::string_view key) {
  if (!line[key]) line.fail(fmt::format("{} needs {}", line["op"].as<std::string>(), key));
  return line[key];
}

std::string read_handle(const Node& node) {
  if (node && node.as<std::string>().empty()) node.fail("a handle needs a name");
  return node.value_or<std::string>("");
}

std::vector<std::int64_t> read_counts(const Node& node, int members) {
  std::vector<std::int64_t> counts = node.list<std::int64_t>();
  if (std::ssize(counts) != members) {
    node.fail(fmt::format("has {} entries, but the group has {} ranks", counts.size(), members));
  }
  require_within_limit(node.path(), std::accumulate(counts.begin(), counts.end(), 0.0),
                       kMaxTensorElements, "elements");
  return counts;
}

// Comes before any line is read, since each holds a list of its ranks.
void check_length(const std::vector<Node>& lines, int world_size) {
  const auto length = [](const Node& node, double otherwise) {
    return node.holds<Json::array_t>() ? static_cast<double>(node.value().size()) : otherwise;
  };
  double total = 0;
  for (const Node& line : lines)
    total += length(line["ranks"], world_size) * length(line["calls"], 1);
  require_within_limit("program", total, kMaxProgramLines, "lines over all ranks");
}

// The ranks that have started a call under one handle.
struct Starters {
  bool everyone = false;  // spares a set of the whole world for each handle
  std::set<GlobalRank> ranks;
};

struct ProgramReader {
  void read_groups(const Node& node) {
    if (!node) return;
    for (const auto& [name, value] : node.value().items()) {
      const Node group(&value, child_path(node.path(), name));
      Ranks members = group.ranks(world.size());
      if (name == "world") {
        if (members != world.members()) group.fail("this name is kept for the group of all ranks");
        continue;
      }
      group_indices.emplace(name, static_cast<int>(program.groups.size()));
      program.groups.emplace_back(name, std::move(members));
    }
  }

  int find_group(const Node& node) const {
    const auto name = node.value_or<std::string>("world");
    if (const auto found = group_indices.find(name); found != group_indices.end())
      return found->second;
    Words names;
    for (const auto& entry : group_indices) names.push_back(entry.first);
    node.fail(fmt::format("unknown group {}; {}", in_quotes(name), suggestion(name, names)));
  }

  // A call in a batch takes the group, count and type that it lacks from its `line`.
  ProgramCall read_call(const Node& node, const Node& line) const {
    const auto key = [&](std::string_view name) { return node[name] ? node[name] : line[name]; };
    ProgramCall call{node["op"].as<Op>(), find_group(key("group"))};
    key("count").read(call.count);
    key("dtype").read(call.dtype);
    node["reduce_op"].read(call.reduce_op);
    if (has_root(call.op)) required(node, "root").read(call.peer);
    if (is_transfer(call.op)) required(node, "peer").read(call.peer);
    const int members = (call.group == kWorld ? world : program.groups[call.group]).size();
    if (node["send_counts"] || node["recv_counts"]) {
      call.send_counts = read_counts(required(node, "send_counts"), members);
      call.recv_counts = read_counts(required(node, "recv_counts"), members);
    } else if (call.op == Op::kAllGather || call.op == Op::kReduceScatter ||
               call.op == Op::kAllToAll) {
      require_within_limit(
          fmt::format("{} {} x {} ranks", node["count"].path(), call.count, members),
          static_cast<double>(call.count) * members, kMaxTensorElements, "elements");
    }
    return call;
  }

  void read_calls(const Node& node, ProgramLine& line) {
    for (const Node& call : line.batch ? required(node, "calls").items() : std::vector{node}) {
      line.calls.push_back(read_call(call, node));
    }
    line.handle = read_handle(node["async"]);
    if (line.handle.empty()) return;
    Starters& starters = starters_of[line.handle];
    if (std::ssize(line.ranks) == world.size()) starters.everyone = true;
    if (!starters.everyone) starters.ranks.insert(line.ranks.begin(), line.ranks.end());
  }

  void read_use_of_handle(const Node& node, ProgramLine& line) {
    line.handle = read_handle(node);
    const Starters& starters = starters_of[line.handle];
    if (starters.everyone) return;
    Ranks strangers = line.ranks;
    std::erase_if(strangers, [&](GlobalRank rank) { return starters.ranks.contains(rank); });
    if (strangers.empty()) return;
    node.fail(fmt::format("{} never started a call with async {}", name_ranks(strangers),
                          in_quotes(line.handle)));
  }

  ProgramLine read_line(const Node& node) {
    const auto op = node["op"].as<std::string>();
    node.allow_only(split(fmt::format("ranks op {} step site", keys_of(op)), " "), op);
    ProgramLine line{.ranks = node["ranks"].holds<Json::array_t>()
                                  ? node["ranks"].ranks(world.size())
                                  : world.members(),
                     .batch = op == "batch"};
    node["step"].read(line.step);
    node["site"].read(line.site);
    if (op == "fail") {
      line.kind = LineKind::kFail;
      line.message = node["message"].value_or<std::string>("the program says to fail");
    } else if (op == "wait" || op == "read" || op == "write") {
      line.kind = LineKind::kWait;
      if (op != "wait") line.kind = op == "read" ? LineKind::kRead : LineKind::kWrite;
      read_use_of_handle(required(node, "handle"), line);
    } else {
      read_calls(node, line);
    }
    return line;
  }

  Group world;
  Program program{.world_size = world.size()};
  std::map<std::string, int> group_indices{{"world", kWorld}};
  std::map<std::string, Starters> starters_of;  // by handle
};

}  // namespace

Program read_program(const Node& root) {
  ProgramReader reader{Group::world(root["world_size"].as<int>())};
  reader.read_groups(root["groups"]);
  const std::vector<Node> lines = root["program"].items();
  check_length(lines, reader.world.size());
  for (const Node& node : lines) reader.program.lines.push_back(reader.read_line(node));
  return std::move(reader.program);
}

}  // namespace shardcheck
