#include "check/calls/root_cause.h"

#include <algorithm>

#include "check/calls/habits.h"
#include "check/calls/minority.h"
#include "check/calls/stray_calls.h"
#include "check/calls/wait_graph.h"
#include "check/calls/went_past.h"

namespace shardcheck::hang {
namespace {

// Weighs the evidence in its order: labels, a rank's own earlier steps, the majority.
class Judge {
 public:
  explicit Judge(const RunRecord& run)
      : run_(run), strays_(run), habits_(run), went_past_(run, habits_) {}

  // Empty if the members that are absent may merely be late.
  std::optional<Diagnosis> judge(const Dispute& dispute) {
    const bool mismatch = dispute.arguments_differ || (run_.from_engine() && dispute.labels_differ);
    std::optional<Blame> blame = by_labels(dispute);
    if (!blame && !mismatch) return std::nullopt;
    if (!blame) blame = by_conduct({dispute}, contenders(dispute), dispute);
    return Diagnosis{mismatch ? FindingKind::kMismatch : FindingKind::kDeadlock, *blame, {dispute}};
  }

  Diagnosis judge(const Knot& knot) {
    Ranks involved = ranks_of(calls_in(knot.disputes));
    append(involved, knot.awaited);
    return {FindingKind::kDeadlock, by_conduct(knot.disputes, sorted_set(involved), knot),
            knot.disputes};
  }

 private:
  std::optional<Blame> by_labels(const Dispute& dispute) {
    const auto sides = classes_by(dispute.present, [&](CallRef call) { return run_.key(call); });
    if (run_.from_engine()) {
      for (const Calls& side : sides) {
        if (auto stray = strays_.blame(dispute, side)) return stray;
      }
    }
    return went_past_.blame(dispute, sides);
  }

  // In an all_to_all, only the members of pairs that disagree.
  Ranks contenders(const Dispute& dispute) const {
    const Calls& calls = dispute.present;
    const auto is_exchange = [&](CallRef call) { return run_.signature(call).op == Op::kAllToAll; };
    Calls parties;
    if (std::all_of(calls.begin(), calls.end(), is_exchange)) {
      for (const auto& [sender, receiver] : disputed_pairs(run_, calls)) {
        append(parties, {sender, receiver});
      }
    }
    return ranks_of(parties.empty() ? calls : parties);
  }

  // Whether one of `accused` holds up nobody, and makes the same call as a rank that is not
  // accused. Then it is the pattern that has ended, as it does after the last step.
  bool accuses_a_bystander(const Ranks& accused, const std::vector<Dispute>& disputes) const {
    Ranks in_line;
    Ranks awaited;
    for (const Dispute& dispute : disputes) {
      append(awaited, dispute.absent);
      const auto arguments = [&](CallRef call) { return run_.signature(call); };
      for (const Calls& side : classes_by(dispute.present, arguments)) {
        const Ranks ranks = ranks_of(side);
        if (!without(ranks, accused).empty()) append(in_line, ranks);
      }
    }
    const Ranks bystanders = without(sorted_set(in_line), sorted_set(awaited));
    return without(accused, bystanders) != accused;
  }

  template <class Trouble>
  Blame by_conduct(const std::vector<Dispute>& disputes, const Ranks& involved,
                   const Trouble& trouble) {
    const Calls calls = calls_in(disputes);
    const auto earlier = [&](CallRef a, CallRef b) { return run_.step(a) < run_.step(b); };
    Blame blame{Reason::kBrokeHabit, *std::min_element(calls.begin(), calls.end(), earlier)};
    blame.culprits = habits_.breakers(involved, run_.step(blame.call));
    if (!run_.from_engine() && accuses_a_bystander(blame.culprits, disputes))
      blame.culprits.clear();
    if (blame.culprits.empty()) {
      blame.reason = Reason::kMinority;
      blame.culprits = outnumbered_in(run_, trouble);
    }
    if (blame.culprits.empty()) return {Reason::kUndecided, blame.call, {}, involved};
    Calls of_step = calls;
    std::erase_if(of_step, [&](CallRef call) { return run_.step(call) != run_.step(blame.call); });
    blame.call = awaited_call(run_, of_step, blame.culprits).value_or(blame.call);
    return blame;
  }

  const RunRecord& run_;
  StrayCalls strays_;
  Habits habits_;
  WentPast went_past_;
};

// Each stream's first trouble. In the engine, different labels are trouble even if the calls ran.
std::vector<Dispute> first_disputes(const RunRecord& run) {
  std::vector<Dispute> disputes;
  for (const Stream& stream : run.streams()) {
    std::optional<Dispute> first = first_open(run, stream);
    if (run.from_engine()) {
      std::optional<Dispute> slip = first_slip(run, stream);
      if (slip && (!first || slip->position < first->position)) first = std::move(slip);
    }
    if (first) disputes.push_back(std::move(*first));
  }
  return disputes;
}

// Other programs' labels may rightly differ, so an earlier slip counts only on a stream that got
// stuck, and only if it shows who went past whom.
std::optional<Diagnosis> judge_with_hindsight(const RunRecord& run, Judge& judge,
                                              const Dispute& open) {
  const std::optional<Dispute> slip = first_slip(run, *open.stream);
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
    return std::tuple{fallout.reaches(diagnosis.disputes.front()),
                      run.step(blame.call),
                      blame.reason,
                      blame.culprits.empty(),
                      diagnosis.kind,
                      run.site_of(run.key(blame.call))};
  };
  const auto gist = [&](const Blame& blame) {
    const bool by_conduct =
        blame.reason == Reason::kBrokeHabit || blame.reason == Reason::kMinority;
    return std::tuple{run.step(blame.call), run.key(blame.call).site, blame.culprits.empty(),
                      by_conduct ? Reason::kMinority : blame.reason};
  };
  const Diagnosis* first = &diagnoses.front();
  auto best = precedence(*first);
  for (const Diagnosis& other : diagnoses) {
    if (const auto own = precedence(other); own < best)
      std::tie(first, best) = std::pair{&other, own};
  }

  std::vector<Diagnosis> alike{*first};
  for (const Diagnosis& other : diagnoses) {
    if (&other != first && gist(other.blame) == gist(first->blame)) alike.push_back(other);
  }
  return merged(alike);
}

bool broke_down(const History& history) {
  return history.ending == Ending::kFailed ||
         std::any_of(history.events.begin(), history.events.end(),
                     [](const Event& event) { return event.state == EventState::kRejected; });
}

}  // namespace

RootCause find_root_cause(const RunRecord& run) {
  const std::vector<Dispute> disputes = first_disputes(run);
  if (disputes.empty()) return {};
  Judge judge(run);
  std::vector<Diagnosis> diagnoses;
  for (const Dispute& dispute : disputes) {
    auto found =
        run.from_engine() ? judge.judge(dispute) : judge_with_hindsight(run, judge, dispute);
    if (found) diagnoses.push_back(std::move(*found));
  }
  Ranks broken;
  std::copy_if(run.ranks().begin(), run.ranks().end(), std::back_inserter(broken),
               [&](GlobalRank rank) { return broke_down(run.history(rank)); });
  if (diagnoses.empty() && broken.empty()) {
    for (const Knot& knot : find_knots(run, disputes)) diagnoses.push_back(judge.judge(knot));
  }
  if (diagnoses.empty() && broken.empty()) {
    // Every member made the call and still it never ran, which only a real network can do.
    const Dispute& stalled = disputes.front();
    diagnoses.push_back(judge.judge(Knot{{stalled}, sorted_set(stalled.stream->members)}));
  }
  if (diagnoses.empty()) return {};

  const Fallout fallout(run, disputes);
  RootCause cause{fold_first(run, fallout, diagnoses)};
  const Ranks& culprits = cause.diagnosis->blame.culprits;
  std::copy_if(broken.begin(), broken.end(), std::back_inserter(cause.misled),
               [&](GlobalRank rank) {
                 return fallout.reaches(rank) || (run.from_engine() && contains(culprits, rank));
               });
  return cause;
}

}  // namespace shardcheck::hang
