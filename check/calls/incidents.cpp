#include "check/calls/incidents.h"

#include <fmt/core.h>

#include <algorithm>

#include "check/text/phrases.h"

namespace shardcheck::calls {
namespace {

constexpr std::size_t kMostFindings = 8;

void keep_earliest(std::vector<Finding>& findings) {
  std::stable_sort(findings.begin(), findings.end(),
                   [](const Finding& a, const Finding& b) { return a.step < b.step; });
  if (findings.size() > kMostFindings) findings.resize(kMostFindings);
}

Finding finding_for(const RunRecord& run, FindingKind kind, const Calls& calls) {
  const CallRef first = calls.front();
  Finding finding{.kind = kind,
                  .op = std::string(name_of(run.signature(first).op)),
                  .culprits = ranks_of(calls)};
  locate(run, first.rank, run.event(first).label, finding);
  return finding;
}

void sort_by_step(const RunRecord& run, Calls& calls) {
  std::stable_sort(calls.begin(), calls.end(),
                   [&](CallRef a, CallRef b) { return run.step(a) < run.step(b); });
}

bool is_outsider(const RunRecord& run, CallRef call) { return !run.group(call).rank_of(call.rank); }

bool is_group_rank(const RunRecord& run, CallRef call) {
  const int number = run.signature(call).peer.value;
  return !is_outsider(run, call) && number >= 0 && number < run.group(call).size();
}

// `calls` have one group and one root or peer.
std::string describe_bad_rank(const RunRecord& run, const Calls& calls) {
  const CallRef call = calls.front();
  const Group& group = run.group(call);
  const Signature& made = run.signature(call);
  const std::string called = fmt::format("called {} on group {} [{}]", name_of(made.op),
                                         group.name(), format_ranks(group.members()));
  if (is_outsider(run, call)) return called + " without being in it";
  std::string text = fmt::format("{} with {} {}, which is not in it", called,
                                 has_root(made.op) ? "root" : "peer", made.peer.value);
  if (!is_group_rank(run, call)) return text;
  return fmt::format("{}; group rank {} is global rank {}", text, made.peer.value,
                     group.member({made.peer.value}).value);
}

Finding word_bad_rank(const RunRecord& run, const Calls& calls) {
  Finding finding = finding_for(run, FindingKind::kBadRank, calls);
  const std::vector<Calls> sides = classes_by(calls, [&](CallRef call) {
    return std::pair{run.group(call).id(), run.signature(call).peer};
  });
  add_rows(sides, finding, [&](const Calls& side) {
    finding.details.push_back({name_side(run, ranks_of(side)), describe_bad_rank(run, side)});
  });
  find_waiting(run, finding);
  add_stuck_row(run, {}, finding);
  finding.details.push_back(last_calls(run, calls.front().rank, calls.front().index + 1));
  finding.message =
      fmt::format("bad rank{}: {} {}", when(finding), name_ranks(ranks_of(sides.front())),
                  describe_bad_rank(run, sides.front()));
  if (is_group_rank(run, calls.front())) {
    constexpr std::string_view kCause = "a group rank was passed where a global rank is due";
    finding.details.push_back({"cause", std::string(kCause)});
    finding.message += fmt::format(": {}", kCause);
  }
  return finding;
}

Finding word_failure(const RunRecord& run, const Ranks& ranks) {
  Finding finding{.kind = FindingKind::kRankFailed, .culprits = ranks};
  const History& first = run.history(ranks.front());
  locate(run, ranks.front(), first.failed_at, finding);
  const auto sides = classes_by(
      ranks, [&](GlobalRank rank) { return std::string_view(run.history(rank).failure); });
  add_rows(sides, finding, [&](const Ranks& side) {
    const History& history = run.history(side.front());
    const std::string site = at_site(history, history.failed_at);
    finding.details.push_back(
        {name_side(run, side),
         fmt::format("failed{}{}: {}", site.empty() ? "" : " ", site, history.failure)});
  });
  find_waiting(run, finding);
  add_stuck_row(run, {}, finding);
  finding.details.push_back(last_calls(run, ranks.front(), run.call_count(ranks.front())));
  finding.message = fmt::format("{} failed{}: {}", name_side(run, ranks), when(finding),
                                first.failure.substr(0, first.failure.find('\n')));
  return finding;
}

Finding word_race(const RunRecord& run, const Calls& calls) {
  Finding finding = finding_for(run, FindingKind::kRace, calls);
  const CallRef call = calls.front();
  const History& history = run.history(call.rank);
  const Race& race = *std::find_if(history.races.begin(), history.races.end(),
                                   [&](const Race& other) { return other.event == call.index; });
  const std::string side = name_side(run, finding.culprits);
  const std::string started = describe_calls(run, alike_calls(run, calls).front());
  const std::string_view touched = race.access == Access::kRead ? "read" : "wrote";
  std::string where = at_site(history, race.where);
  if (!where.empty()) where = " " + where;
  if (race.where.step > run.step(call)) where += fmt::format(" in step {}", race.where.step);
  finding.details = {{side, "started " + started},
                     {"cause", fmt::format("{} {} its buffer{} before waiting for it",
                                           name_ranks(finding.culprits), touched, where)}};
  finding.message = fmt::format("race{}: {} {} a buffer{} before waiting for its {}",
                                when({.step = finding.step}), side, touched, where, started);
  return finding;
}

}  // namespace

std::vector<Finding> find_breakdowns(const RunRecord& run, const Ranks& excused) {
  Calls rejected;
  Ranks failed;
  for (const GlobalRank rank : without(run.ranks(), excused)) {
    const std::vector<Event>& events = run.history(rank).events;
    const auto bad = std::find_if(events.begin(), events.end(), [](const Event& event) {
      return event.state == EventState::kRejected;
    });
    if (bad != events.end()) {
      rejected.push_back({rank, static_cast<std::uint32_t>(bad - events.begin())});
    } else if (run.history(rank).ending == Ending::kFailed) {
      failed.push_back(rank);
    }
  }

  std::vector<Finding> findings;
  sort_by_step(run, rejected);
  const auto mistake = [&](CallRef call) {
    return std::pair{std::string_view(run.site(call)), is_outsider(run, call)};
  };
  for (const Calls& calls : classes_by(rejected, mistake)) {
    if (findings.size() < kMostFindings) findings.push_back(word_bad_rank(run, calls));
  }
  auto failures = classes_by(failed, [&](GlobalRank rank) {
    const History& history = run.history(rank);
    return std::pair{history.failed_at.step,
                     std::string_view(history.strings[history.failed_at.site])};
  });
  for (const Ranks& ranks : failures) findings.push_back(word_failure(run, ranks));
  keep_earliest(findings);
  return findings;
}

std::vector<Finding> find_races(const RunRecord& run) {
  Calls raced;
  for (const GlobalRank rank : run.ranks()) {
    for (const Race& race : run.history(rank).races) raced.push_back({rank, race.event});
  }
  sort_by_step(run, raced);
  std::vector<Finding> findings;
  const auto origin = [&](CallRef call) {
    return std::pair{std::string_view(run.site(call)), run.signature(call).op};
  };
  for (const Calls& calls : classes_by(raced, origin)) findings.push_back(word_race(run, calls));
  keep_earliest(findings);
  return findings;
}

}  // namespace shardcheck::calls
