#include "check/text/partial_wording.h"

#include <fmt/core.h>

#include <algorithm>

#include "check/calls/partial_patterns.h"
#include "check/calls/wait_graph.h"
#include "check/text/phrases.h"

namespace shardcheck::calls {
namespace {

std::string numbered(const RunRecord& run, CallRef call) {
  if (is_transfer(run.signature(call).op) || run.place(call).stream < 0) return "";
  return fmt::format(" (collective {} of the group)", run.place(call).position + 1);
}

void add_stack_row(const RunRecord& run, CallRef call, std::vector<Detail>& rows) {
  const auto& stacks = run.partial(call.rank).stacks;
  if (const auto found = stacks.find(call.index); found != stacks.end()) {
    rows.push_back({fmt::format("stack of rank {}", call.rank.value), found->second});
  }
}

std::string conduct_of(const RunRecord& run, GlobalRank rank, const Calls& overtaken) {
  const auto [first, end] = std::equal_range(overtaken.begin(), overtaken.end(), CallRef{rank},
                                             [](CallRef a, CallRef b) { return a.rank < b.rank; });
  if (first != end) {
    return fmt::format(
        "never finished {} queued call{} that other members did finish, starting with {}{}",
        end - first, end - first == 1 ? "" : "s", describe_calls(run, {*first}),
        numbered(run, *first));
  }
  const std::optional<CallRef> open = blocking_call(run, rank);
  if (open && !is_transfer(run.signature(*open).op)) {
    return fmt::format("queued {}, but its device never began it", describe_calls(run, {*open}));
  }
  if (run.call_count(rank) == 0) return "had no call unfinished, and made no more";
  return "made no call after " + describe_calls(run, {{rank, run.call_count(rank) - 1}});
}

void add_culprit_rows(const RunRecord& run, const Calls& overtaken, Finding& finding) {
  const auto sides = classes_by(finding.culprits,
                                [&](GlobalRank rank) { return conduct_of(run, rank, overtaken); });
  add_rows(sides, finding, [&](const Ranks& side) {
    finding.details.push_back({name_ranks(side), conduct_of(run, side.front(), overtaken)});
  });
}

std::string why_unseen(const RunRecord& run, const Ranks& suspects) {
  Ranks lost = suspects;
  std::erase_if(lost,
                [&](GlobalRank rank) { return run.partial(rank).record == Record::kCurrent; });
  const Ranks others = without(suspects, lost);
  std::string text;
  if (!lost.empty()) {
    text = fmt::format("the waits may lead to {}, but without a full record that is no proof",
                       name_ranks(lost));
  }
  if (others.empty()) return text;
  return fmt::format(
      "{}{}the waits lead out of the record, to a member or a call that it does not show", text,
      text.empty() ? "" : "; otherwise ");
}

std::string cause_of(const RunRecord& run, const Blame& blame) {
  const std::string culprits = blame.culprits.empty() ? "" : name_ranks(blame.culprits);
  switch (blame.reason) {
    case Reason::kStalled:
      return culprits + " stalled with calls queued: look for a GPU fault or a stuck kernel there";
    case Reason::kStopped:
      return culprits + " stopped making calls: look for an exit, a crash or a host that is stuck";
    case Reason::kUnseen:
      return why_unseen(run, blame.suspects);
    default:
      return "every member made the call and they agree, so look for a stalled GPU or network "
             "among them, or for roots, reduce ops or split sizes that differ";
  }
}

}  // namespace

Finding word_stall(const RunRecord& run, const Diagnosis& diagnosis, const Calls& overtaken) {
  const Blame& blame = diagnosis.blame;
  Finding finding{.kind = diagnosis.kind,
                  .site = run.site(blame.call),
                  .op = op_name(run, blame.call),
                  .culprits = blame.culprits,
                  .suspects = blame.suspects};
  find_waiting(run, finding);
  add_culprit_rows(run, overtaken, finding);

  Calls waiting = calls_in(diagnosis.matches);
  std::erase_if(waiting, [&](CallRef call) { return contains(blame.culprits, call.rank); });
  const auto is_queued = [&](CallRef call) { return run.is_queued(call); };
  if (!std::all_of(waiting.begin(), waiting.end(), is_queued)) std::erase_if(waiting, is_queued);
  std::sort(waiting.begin(), waiting.end());
  const std::vector<Calls> sides = alike_calls(run, waiting);
  Ranks described;
  const auto waits = [&](const Calls& side) {
    return fmt::format("{} in {}{}", agree(ranks_of(side), "waits", "wait"),
                       describe_calls(run, side), numbered(run, side.front()));
  };
  add_rows(sides, finding, [&](const Calls& side) {
    finding.details.push_back({name_ranks(ranks_of(side)), waits(side)});
    append(described, ranks_of(side));
  });
  add_stuck_row(run, sorted_set(std::move(described)), finding);
  add_stack_row(run, blame.call, finding.details);
  if (!blame.suspects.empty()) finding.details.push_back({"suspects", name_ranks(blame.suspects)});
  const std::string cause = cause_of(run, blame);
  finding.details.push_back({"cause", cause});
  finding.message =
      fmt::format("{} {}; {}", name_ranks(ranks_of(sides.front())), waits(sides.front()), cause);
  return finding;
}

std::vector<Detail> record_rows(const RunRecord& run, const Diagnosis& diagnosis) {
  const Blame& blame = diagnosis.blame;
  std::vector<Detail> rows;
  if (!is_transfer(run.signature(blame.call).op)) {
    const Group& group = run.group(blame.call);
    rows.push_back({"position", fmt::format("collective {} of group {} [{}]",
                                            run.place(blame.call).position + 1, group.name(),
                                            format_ranks(group.members()))});
  }
  add_stack_row(run, blame.call, rows);
  if (blame.culprits.empty()) {
    rows.push_back({"suspects", name_ranks(blame.suspects)});
    return rows;
  }
  std::optional<CallRef> last;
  for (const Match& match : diagnosis.matches) {
    for (const CallRef call : match.present) {
      if (call.rank == blame.culprits.front() && last < call) last = call;
    }
  }
  if (!last) return rows;
  if (*last != blame.call) add_stack_row(run, *last, rows);
  rows.push_back(last_calls(run, last->rank, last->index + 1));
  if (blame.reason != Reason::kBrokePattern) return rows;
  const Conduct conduct = PartialPatterns(run).up_to(*last);
  if (conduct.pattern != Pattern::kBroke && conduct.pattern != Pattern::kTurned) return rows;
  rows.push_back({"pattern", fmt::format("rank {} called {}, where earlier rounds have {}",
                                         last->rank.value, describe_calls(run, {conduct.made}),
                                         describe_calls(run, {conduct.due}))});
  return rows;
}

}  // namespace shardcheck::calls
