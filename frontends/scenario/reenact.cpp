#include "frontends/scenario/reenact.h"

#include <fmt/core.h>

#include <algorithm>
#include <deque>
#include <map>
#include <set>
#include <tuple>

#include "base/lists.h"
#include "check/calls/excerpt.h"
#include "core/comm/request.h"
#include "frontends/scenario/read/writer.h"
#include "frontends/scenario/run/run.h"
#include "sim/matcher.h"

namespace shardcheck {
namespace {

// One collective or batch of one rank: its events from `first` to before `end`.
struct Launch {
  std::uint32_t first = 0;
  std::uint32_t end = 0;
  bool blocks = true;
};
using Launches = std::vector<Launch>;

Launches launches_of(const History& history) {
  Launches launches;
  for (std::uint32_t first = 0, end = 0; first < history.events.size(); first = end) {
    end = history.batch_end(first);
    if (history.events[first].signature.op != Op::kCreateGroup) launches.push_back({first, end});
  }
  const bool stuck = history.ending == Ending::kUnfinished;
  for (Launch& launch : launches) {
    const auto is_pending = [](const Event& event) { return event.state == EventState::kPending; };
    const auto events = history.events.begin();
    // A rank that got past a call which never completed cannot have blocked in it.
    if (std::any_of(events + launch.first, events + launch.end, is_pending)) {
      launch.blocks = stuck && &launch == &launches.back() && events[launch.first].awaited;
    }
    for (const Race& race : history.races) {
      if (launch.first <= race.event && race.event < launch.end) launch.blocks = false;
    }
  }
  return launches;
}

// Runs the calls through the matcher, and makes those asynchronous that would otherwise stop a
// rank short of where it really got.
class Rehearsal final : MatchListener {
 public:
  Rehearsal(std::span<const History> histories, std::vector<Launches>& launches)
      : histories_(histories),
        launches_(launches),
        matcher_(static_cast<int>(histories.size()), *this),
        next_(histories.size()),
        blocked_in_(histories.size()) {}

  void run() {
    for (int rank = 0; rank < std::ssize(histories_); ++rank) runnable_.push_back(rank);
    while (!runnable_.empty()) {
      const int rank = runnable_.back();
      runnable_.pop_back();
      advance(rank);
      if (runnable_.empty()) release_the_blocked();
    }
  }

 private:
  void matched(std::span<const Participant> /*participants*/) override {}

  void completed(Submission& submission) override {
    const int rank = submission.rank().value;
    if (blocked_in_[rank] != &submission) return;
    blocked_in_[rank] = nullptr;
    runnable_.push_back(rank);
  }

  void advance(int rank) {
    while (blocked_in_[rank] == nullptr && next_[rank] < launches_[rank].size()) {
      const Launch& launch = launches_[rank][next_[rank]++];
      const std::vector<Request> requests = requests_of(histories_[rank], launch);
      if (requests.empty()) continue;
      Submission& submission = submissions_.emplace_back(GlobalRank{rank}, requests);
      matcher_.post(submission);
      if (launch.blocks && !submission.complete()) blocked_in_[rank] = &submission;
    }
  }

  void release_the_blocked() {
    for (int rank = 0; rank < std::ssize(histories_); ++rank) {
      if (next_[rank] == launches_[rank].size()) continue;
      launches_[rank][next_[rank] - 1].blocks = false;
      blocked_in_[rank] = nullptr;
      runnable_.push_back(rank);
    }
  }

  static std::vector<Request> requests_of(const History& history, const Launch& launch) {
    std::vector<Request> requests;
    for (std::uint32_t index = launch.first; index < launch.end; ++index) {
      const Event& event = history.events[index];
      if (event.state == EventState::kLocal || event.state == EventState::kRejected) continue;
      const auto uneven = history.uneven_pieces.find(index);
      requests.push_back(
          {.signature = event.signature,
           .group = history.groups[event.group],
           .counts = uneven == history.uneven_pieces.end() ? PieceCounts{} : uneven->second,
           .batched = event.batched});
    }
    return requests;
  }

  std::span<const History> histories_;
  std::vector<Launches>& launches_;
  std::deque<Submission> submissions_;
  Matcher matcher_;
  std::vector<std::size_t> next_;
  std::vector<const Submission*> blocked_in_;
  std::vector<int> runnable_;
};

// The program's groups. They need distinct names, which those of a run do not.
struct GroupTable {
  int index_of(const Group& group) {
    if (group == world) return -1;
    const auto [entry, added] = indices.try_emplace(group.id(), program.groups.size());
    if (!added) return entry->second;
    std::string name = group.name();
    for (int copy = 2; !names.insert(name).second; ++copy) {
      name = fmt::format("{}-{}", group.name(), copy);
    }
    program.groups.emplace_back(name, group.members());
    return entry->second;
  }

  Program& program;
  Group world = Group::world(program.world_size);
  std::map<std::uint64_t, int> indices;
  std::set<std::string> names{"", "world"};
};

ProgramCall call_of(const History& history, std::uint32_t index, GroupTable& groups) {
  const Signature& made = history.events[index].signature;
  const Group& group = history.groups[history.events[index].group];
  ProgramCall call{made.op,    groups.index_of(group), made.count,
                   made.dtype, made.reduce_op,         made.peer};
  if (const auto uneven = history.uneven_pieces.find(index);
      uneven != history.uneven_pieces.end()) {
    call.send_counts = uneven->second.send;
    call.recv_counts = uneven->second.recv;
  } else if (made.op == Op::kAllToAll) {
    call.count /= group.size();
  }
  return call;
}

ProgramLine line_at(const History& history, const StoredLabel& label, LineKind kind,
                    std::string handle) {
  return {.kind = kind,
          .handle = std::move(handle),
          .step = label.step,
          .site = history.strings[label.site]};
}

std::vector<ProgramLine> lines_of(const History& history, const Launches& launches,
                                  GroupTable& groups) {
  std::vector<ProgramLine> lines;
  std::vector<ProgramLine> last_waits;
  for (const Launch& launch : launches) {
    const Event& event = history.events[launch.first];
    const std::string handle = launch.blocks ? "" : fmt::format("h{}", launch.first);
    ProgramLine& line = lines.emplace_back(line_at(history, event.label, LineKind::kCalls, handle));
    line.batch = event.batched;
    for (std::uint32_t index = launch.first; index < launch.end; ++index) {
      line.calls.push_back(call_of(history, index, groups));
    }
    for (const Race& race : history.races) {
      if (race.event < launch.first || race.event >= launch.end) continue;
      const LineKind touch = race.access == Access::kRead ? LineKind::kRead : LineKind::kWrite;
      lines.push_back(line_at(history, race.where, touch, handle));
    }
    if (!launch.blocks && event.awaited && event.state == EventState::kPending) {
      last_waits.push_back(line_at(history, event.label, LineKind::kWait, handle));
    }
  }
  if (history.ending == Ending::kFailed) {
    lines.push_back(line_at(history, history.failed_at, LineKind::kFail, ""));
    lines.back().message = history.failure;
  } else if (history.ending == Ending::kUnfinished) {
    lines.insert(lines.end(), last_waits.begin(), last_waits.end());
  }
  return lines;
}

bool do_the_same(const ProgramLine& a, const ProgramLine& b) {
  const auto head = [](const ProgramLine& line) {
    return std::tie(line.kind, line.batch, line.handle, line.message, line.step, line.site);
  };
  const auto fields = [](const ProgramCall& call) {
    return std::tie(call.op, call.group, call.count, call.dtype, call.reduce_op, call.peer,
                    call.send_counts, call.recv_counts);
  };
  return head(a) == head(b) && std::ranges::equal(a.calls, b.calls, {}, fields, fields);
}

// Adds the line that each rank has at `position`, if any.
void add_round(std::vector<std::vector<ProgramLine>>& by_rank, std::size_t position,
               std::vector<ProgramLine>& lines) {
  const std::ptrdiff_t start = std::ssize(lines);
  for (int rank = 0; rank < std::ssize(by_rank); ++rank) {
    if (position >= by_rank[rank].size()) continue;
    ProgramLine& own = by_rank[rank][position];
    const auto shared =
        std::find_if(lines.begin() + start, lines.end(),
                     [&](const ProgramLine& line) { return do_the_same(line, own); });
    (shared != lines.end() ? *shared : lines.emplace_back(std::move(own))).ranks.push_back({rank});
  }
}

bool gives(const Program& program, const Finding& finding) {
  const Result result = run_scenario({.work = program});
  return !result.findings.empty() && result.findings.front().kind == finding.kind &&
         result.findings.front().culprits == finding.culprits;
}

}  // namespace

Program program_of(std::span<const History> histories) {
  std::vector<Launches> launches = transformed(histories, launches_of);
  Rehearsal(histories, launches).run();

  Program program{.world_size = static_cast<int>(histories.size())};
  GroupTable groups{program};
  std::vector<std::vector<ProgramLine>> by_rank;
  std::size_t longest = 0;
  for (std::size_t rank = 0; rank < histories.size(); ++rank) {
    by_rank.push_back(lines_of(histories[rank], launches[rank], groups));
    longest = std::max(longest, by_rank.back().size());
  }
  for (std::size_t position = 0; position < longest; ++position) {
    add_round(by_rank, position, program.lines);
  }
  return program;
}

Reenactment reenact(std::span<const History> histories, const Finding& finding,
                    const std::string& name) {
  std::optional<Program> plain;
  for (const Excerpt kind : {Excerpt::kWithLeadUp, Excerpt::kAlone, Excerpt::kMarked}) {
    const bool whole = !histories.front().partial;
    Program program =
        whole ? program_of(histories) : program_of(excerpt_of(histories, finding, kind));
    if (gives(program, finding)) return {program_scenario_text(program, name, &finding), true};
    if (whole || kind == Excerpt::kAlone) plain = std::move(program);
    if (whole) break;
  }
  return {program_scenario_text(*plain, name), false};
}

}  // namespace shardcheck
