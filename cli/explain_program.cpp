#include <fmt/format.h>

#include <algorithm>

#include "cli/explain.h"

namespace shardcheck::cli {
namespace {

constexpr int kMostRows = 64;

std::string describe_call(const ProgramCall& call, const Program& program) {
  Words arguments;
  if (!call.send_counts.empty()) {
    arguments.push_back(fmt::format("send [{}], recv [{}] x {}", fmt::join(call.send_counts, ","),
                                    fmt::join(call.recv_counts, ","), name_of(call.dtype)));
  } else if (call.op != Op::kBarrier) {
    arguments.push_back(fmt::format("{} x {}", call.count, name_of(call.dtype)));
  }
  if (call.reduce_op != ReduceOp::kSum) arguments.emplace_back(name_of(call.reduce_op));
  if (has_root(call.op)) arguments.push_back(fmt::format("root {}", call.peer.value));
  if (is_transfer(call.op)) arguments.push_back(fmt::format("peer {}", call.peer.value));
  if (call.group >= 0) arguments.push_back("group " + program.groups[call.group].name());
  return fmt::format("{}({})", name_of(call.op), join(arguments));
}

std::string describe_action(const ProgramLine& line, const Program& program) {
  switch (line.kind) {
    case LineKind::kWait:
      return "wait for " + line.handle;
    case LineKind::kRead:
      return "read the buffers of " + line.handle;
    case LineKind::kWrite:
      return "write the buffers of " + line.handle;
    case LineKind::kFail:
      return "fail: " + line.message;
    case LineKind::kCalls:
      break;
  }
  Words calls;
  for (const ProgramCall& call : line.calls) calls.push_back(describe_call(call, program));
  return (line.batch ? "batch of " : "") + join(calls) +
         (line.handle.empty() ? "" : ", async as " + line.handle);
}

}  // namespace

Sections explain_program(const Program& program, std::optional<GlobalRank> rank) {
  const auto concerns = [rank](const Ranks& ranks) {
    return !rank || std::binary_search(ranks.begin(), ranks.end(), *rank);
  };
  Section groups{"Groups", {{"world", name_ranks(Group::world(program.world_size).members())}}};
  for (const Group& group : program.groups) {
    if (concerns(group.members()))
      groups.rows.push_back({group.name(), name_ranks(group.members())});
  }
  Section lines{"Program"};
  for (std::size_t index = 0; index < program.lines.size(); ++index) {
    const ProgramLine& line = program.lines[index];
    if (!concerns(line.ranks)) continue;
    std::string action = describe_action(line, program);
    if (line.step > 0) action += fmt::format(", in step {}", line.step);
    if (!line.site.empty()) action += ", at " + line.site;
    lines.rows.push_back(
        {std::to_string(index), line.ranks.empty() ? "no rank" : name_ranks(line.ranks), action});
  }
  Sections sections{groups, lines};
  if (rank) return sections;
  for (Section& section : sections) {
    section.rows = abridged(
        static_cast<int>(section.rows.size()), kMostRows,
        [&section](int index) { return section.rows[index]; }, more_row);
  }
  return sections;
}

}  // namespace shardcheck::cli
