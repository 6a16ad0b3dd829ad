// The root cause in whole histories.
#include <algorithm>

#include "check/calls/diagnosis.h"
#include "check/calls/minority.h"
#include "check/calls/new_lines.h"
#include "check/calls/step_patterns.h"
#include "check/calls/stray_calls.h"
#include "check/calls/wait_graph.h"
#include "check/calls/went_past.h"

namespace shardcheck::calls {
namespace {

// Weighs the evidence in its order: labels, a rank's own earlier steps, the majority.
class Judge {
 public:
  explicit Judge(const RunRecord& run) : run_(run), strays_(run), patterns_(run), order_(run) {}

  // Empty if the members that are absent may merely be late.
  std::optional<Diagnosis> judge(const Match& match) {
    const bool differ = match.arguments_differ || (run_.is_declared() && match.labels_differ);
    std::optional<Blame> blame = differ ? blame_for_guard(run_, {match}) : std::nullopt;
    if (!blame) blame = by_labels(match);
    if (blame && !differ) blame = blame_for_guard(run_, {match}).value_or(*blame);
    if (!blame && !differ) return std::nullopt;
    if (!blame) blame = by_conduct({match}, contenders(match), match);
    return Diagnosis{differ ? FindingKind::kMismatch : FindingKind::kDeadlock, *blame, {match}};
  }

  Diagnosis judge(const Cycle& cycle) {
    const Ranks involved = united(ranks_of(calls_in(cycle.matches)), cycle.awaited);
    std::optional<Blame> blame = blame_for_guard(run_, cycle.matches);
    if (!blame) blame = by_conduct(cycle.matches, involved, cycle);
    return {FindingKind::kDeadlock, *blame, cycle.matches};
  }

 private:
  std::optional<Blame> by_labels(const Match& match) {
    const auto sides = classes_by(match.present, [&](CallRef call) { return run_.key(call); });
    if (run_.is_declared()) {
      for (const Calls& side : sides) {
        if (auto stray = strays_.blame(match, side)) return stray;
      }
    }
    return blame_for_going_past(run_, order_, patterns_, match, sides);
  }

  // In an all_to_all, only the members of pairs that disagree.
  Ranks contenders(const Match& match) const {
    Calls parties;
    for (const auto& [sender, receiver] : mismatched_pairs(run_, match.present)) {
      append(parties, {sender, receiver});
    }
    return ranks_of(parties.empty() ? match.present : parties);
  }

  // Whether one of `accused` holds up nobody, and makes the same call as a rank that is not
  // accused. Then it is the pattern that has ended, as it does after the last step.
  bool accuses_a_bystander(const Ranks& accused, const std::vector<Match>& matches) const {
    Ranks in_line;
    Ranks awaited;
    for (const Match& match : matches) {
      append(awaited, match.absent);
      const auto arguments = [&](CallRef call) { return run_.signature(call); };
      for (const Calls& side : classes_by(match.present, arguments)) {
        const Ranks ranks = ranks_of(side);
        if (!without(ranks, accused).empty()) append(in_line, ranks);
      }
    }
    const Ranks bystanders = without(sorted_set(in_line), sorted_set(awaited));
    return without(accused, bystanders) != accused;
  }

  template <class Trouble>
  Blame by_conduct(const std::vector<Match>& matches, const Ranks& involved,
                   const Trouble& trouble) {
    Calls calls = calls_in(matches);
    const auto step_of = [&](CallRef call) { return run_.step(call); };
    const int step = step_of(std::ranges::min(calls, {}, step_of));
    std::erase_if(calls, [&](CallRef call) { return step_of(call) != step; });
    Ranks breakers = patterns_.breakers(involved, step);
    if (!run_.is_declared() && accuses_a_bystander(breakers, matches)) breakers.clear();
    const std::optional<Blame> stray = blame_for_new_line(run_, calls_in(matches));
    if (stray && (breakers.empty() || breakers == stray->culprits)) return *stray;
    return blame_for_conduct(
        run_, calls, breakers, [&] { return outnumbered_in(run_, trouble); }, involved);
  }

  const RunRecord& run_;
  StrayCalls strays_;
  StepPatterns patterns_;
  CallOrder order_;
};

// Each stream's first trouble. In a declared run, different labels are trouble even if the calls
// ran.
std::vector<Match> first_matches(const RunRecord& run) {
  std::vector<Match> matches;
  for (const Stream& stream : run.streams()) {
    std::optional<Match> first = first_open(run, stream);
    if (run.is_declared()) {
      std::optional<Match> slip = first_slip(run, stream);
      if (slip && (!first || slip->position < first->position)) first = std::move(slip);
    }
    if (first) matches.push_back(std::move(*first));
  }
  return matches;
}

// Undeclared labels may rightly differ, so an earlier slip counts only on a stream that got
// stuck, and only if it shows who went past whom.
std::optional<Diagnosis> judge_with_hindsight(const RunRecord& run, Judge& judge,
                                              const Match& open) {
  const std::optional<Match> slip = first_slip(run, *open.stream);
  if (slip && slip->position < open.position) {
    if (std::optional<Diagnosis> diagnosis = judge.judge(*slip)) {
      if (open.arguments_differ) diagnosis->kind = FindingKind::kMismatch;
      return diagnosis;
    }
  }
  return judge.judge(open);
}

// The earliest of the diagnoses that no other can have caused, with all that say the same.
Diagnosis fold_first(const RunRecord& run, const Fallout& fallout,
                     const std::vector<Diagnosis>& diagnoses) {
  const auto precedence = [&](const Diagnosis& diagnosis) {
    const Blame& blame = diagnosis.blame;
    return std::tuple{fallout.reaches(diagnosis.matches.front()),
                      run.step(blame.call),
                      blame.reason,
                      blame.culprits.empty(),
                      diagnosis.kind,
                      run.site_of(run.key(blame.call))};
  };
  const auto gist = [&](const Blame& blame) {
    const bool by_conduct = blame.reason >= Reason::kNewLine && blame.reason <= Reason::kMinority;
    return std::tuple{run.step(blame.call), run.key(blame.call).site, blame.culprits.empty(),
                      by_conduct ? Reason::kMinority : blame.reason};
  };
  const auto precedences = transformed(diagnoses, precedence);
  const Diagnosis* first = &diagnoses[std::ranges::min_element(precedences) - precedences.begin()];

  std::vector<Diagnosis> alike{*first};
  for (const Diagnosis& other : diagnoses) {
    if (&other != first && gist(other.blame) == gist(first->blame)) alike.push_back(other);
  }
  return merged(alike);
}

bool broke_down(const History& history) {
  return history.ending == Ending::kFailed || std::ranges::any_of(history.events, is_rejected);
}

}  // namespace

RootCause find_root_cause(const RunRecord& run) {
  const std::vector<Match> matches = first_matches(run);
  if (matches.empty()) return {};
  Judge judge(run);
  std::vector<Diagnosis> diagnoses;
  for (const Match& match : matches) {
    auto found = run.is_declared() ? judge.judge(match) : judge_with_hindsight(run, judge, match);
    if (found) diagnoses.push_back(std::move(*found));
  }
  const Ranks broken =
      filtered(run.ranks(), [&](GlobalRank rank) { return broke_down(run.history(rank)); });
  if (diagnoses.empty() && broken.empty()) {
    for (const Cycle& cycle : find_cycles(run, matches)) diagnoses.push_back(judge.judge(cycle));
  }
  if (diagnoses.empty() && broken.empty()) {
    // Every member made the call and still it never ran, which only a real network can do.
    const Match& stalled = matches.front();
    diagnoses.push_back(judge.judge(Cycle{{stalled}, sorted_set(stalled.stream->members)}));
  }
  if (diagnoses.empty()) return {};

  const Fallout fallout(run, matches);
  RootCause cause{fold_first(run, fallout, diagnoses)};
  const Ranks& culprits = cause.diagnosis->blame.culprits;
  cause.misled = filtered(broken, [&](GlobalRank rank) {
    return fallout.reaches(rank) || (run.is_declared() && contains(culprits, rank));
  });
  return cause;
}

}  // namespace shardcheck::calls
