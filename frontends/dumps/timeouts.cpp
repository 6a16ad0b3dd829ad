// The watchdog's lines amount to a dump of active entries with one entry a group.
#include <algorithm>

#include "frontends/dumps/dump_set.h"
#include "frontends/dumps/limits.h"
#include "frontends/dumps/log_set.h"
#include "frontends/dumps/spelling.h"

namespace shardcheck::traces {
namespace {

using Reports = std::map<std::string, WatchdogLine>;  // by group

bool names_world(const WatchdogLine& line) {
  return DumpGroup{line.group, line.description}.is_world();
}

// A timeout line names no group; the status line that the same watchdog prints next does.
std::vector<WatchdogLine> joined_lines(const Log& log) {
  std::vector<WatchdogLine> lines;
  std::map<std::pair<std::optional<int>, int>, std::size_t> unnamed;
  for (const WatchdogLine& line : log.watchdog) {
    const std::pair speaker{line.launcher_rank, line.group_rank};
    const auto timeout = unnamed.find(speaker);
    if (line.operation.empty() && timeout != unnamed.end()) {
      WatchdogLine& earlier = lines[timeout->second];
      if (line.enqueued >= earlier.sequence) {
        earlier.group = line.group;
        earlier.description = line.description;
        unnamed.erase(timeout);
        continue;
      }
    }
    if (line.group.empty() && !line.operation.empty()) unnamed.try_emplace(speaker, lines.size());
    lines.push_back(line);
  }
  return lines;
}

std::optional<GlobalRank> rank_of(const WatchdogLine& line) {
  if (line.launcher_rank) return GlobalRank{*line.launcher_rank};
  if (line.group.empty() || names_world(line)) return GlobalRank{line.group_rank};
  return std::nullopt;
}

// Each rank's earliest timeout on each group, or else its status there.
std::map<GlobalRank, Reports> reports_by_rank(std::span<const Log> logs) {
  std::map<GlobalRank, Reports> by_rank;
  for (const Log& log : logs) {
    for (const WatchdogLine& line : joined_lines(log)) {
      const std::optional<GlobalRank> rank = rank_of(line);
      if (!rank || by_rank[*rank].size() == kMostGroupsOfARank) continue;
      const auto [kept, added] = by_rank[*rank].try_emplace(line.group, line);
      if (!added && kept->second.operation.empty()) kept->second = line;
    }
  }
  // The exception that ends the process repeats the timeout.
  const auto is_named_timeout = [](const auto& report) {
    return !report.first.empty() && !report.second.operation.empty();
  };
  for (auto& [rank, reports] : by_rank) {
    if (std::ranges::any_of(reports, is_named_timeout)) reports.erase("");
  }
  return by_rank;
}

void add_timeout(const WatchdogLine& line, Dump& dump) {
  History& history = dump.history;
  const Operation operation = operation_named(line.operation);
  if (is_transfer(operation.op) || line.operation == "COALESCED" || line.group.empty()) {
    history.partial->may_wait_unseen = true;  // with whom, the line does not say
    return;
  }
  std::optional<std::int64_t> count =
      operation.op == Op::kReduceScatter ? line.output_count : line.input_count;
  if (operation.op == Op::kAllToAll || !operation.own_name.empty() || count < 0 ||
      count > kMostElements) {
    count.reset();
  }
  const RecordedCall call = record_call(operation, count, "");
  history.strings.push_back(call.description);
  history.events.push_back(
      Event{.signature = call.signature,
            .label = {.subject = static_cast<std::uint32_t>(history.strings.size() - 1)},
            .group = static_cast<std::uint16_t>(dump.groups.size())});
  history.partial->positions.push_back(line.sequence - 1);
  dump.groups.push_back({line.group, line.description, {}, {}, line.sequence});
}

Dump dump_of(const Reports& reports) {
  Dump dump;
  dump.has_entries = true;
  for (const auto& [group, line] : reports) {
    if (!line.operation.empty()) {
      add_timeout(line, dump);
    } else if (line.enqueued == line.completed && line.enqueued <= kMostSequence &&
               !group.empty()) {
      dump.groups.push_back({group, line.description, {}, {}, std::max<int>(*line.enqueued, 0)});
    } else {
      dump.history.partial->record = Record::kOutdated;  // it has calls in flight, but which?
    }
  }
  return dump;
}

}  // namespace

Evidence join_timeouts(std::span<const Log> logs, std::vector<DumpGroup> groups,
                       int least_world_size) {
  DumpSet dumps(std::move(groups));
  bool on_world_alone = true;
  for (const auto& [rank, reports] : reports_by_rank(logs)) {
    for (const auto& [group, line] : reports) on_world_alone &= names_world(line);
    dumps.add(rank, dump_of(reports));
  }
  if (dumps.empty()) return {};
  Evidence evidence = std::move(dumps).join(least_world_size);
  for (History& history : evidence.histories) {
    Partial& partial = *history.partial;
    // The first timeout ends the job, so a rank that printed none may have waited a little less.
    partial.may_wait_unseen |= !on_world_alone;
    for (Partial::GroupFacts& group : partial.groups) group.guessed |= least_world_size == 0;
  }
  if (least_world_size == 0) {
    evidence.notes.emplace_back(
        "the watchdog's lines do not say how many ranks the job has; give it with --world-size N");
  }
  return evidence;
}

}  // namespace shardcheck::traces
