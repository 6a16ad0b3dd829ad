#include "check/hang/root_cause.h"

#include <algorithm>

#include "check/hang/call_order.h"
#include "check/hang/habits.h"
#include "check/hang/minority.h"
#include "check/hang/stray_calls.h"
#include "check/hang/wait_graph.h"

namespace shardcheck::hang {
namespace {

// Weighs the evidence in its order: labels, a rank's own earlier steps, the majority.
class Judge {
 public:
  explicit Judge(const RunRecord& run) : run_(run), order_(run), strays_(run), habits_(run) {}

  // Empty if the members that are absent may merely be late.
  std::optional<Diagnosis> judge(const Dispute& dispute) {
    const bool mismatch = dispute.arguments_differ || (run_.from_engine() && dispute.labels_differ);
    std::optional<Blame> blame = by_labels(dispute);
    if (!blame && !mismatch) return std::nullopt;
    if (!blame) blame = by_conduct(dispute.present, contenders(dispute), dispute);
    return Diagnosis{mismatch ? FindingKind::kMismatch : FindingKind::kDeadlock, *blame, {dispute}};
  }

  Diagnosis judge(const Knot& knot) {
    Calls calls;
    for (const Dispute& dispute : knot.disputes) append(calls, dispute.present);
    Ranks involved = ranks_of(calls);
    append(involved, knot.awaited);
    return {FindingKind::kDeadlock, by_conduct(calls, sorted_set(involved), knot), knot.disputes};
  }

 private:
  std::optional<Blame> by_labels(const Dispute& dispute) {
    const auto sides = classes_by(dispute.present, [&](CallRef call) { return run_.key(call); });
    if (run_.from_engine()) {
      for (const Calls& side : sides) {
        if (auto stray = strays_.blame(dispute, side)) return stray;
      }
    }
    std::vector<Blame> charges;
    for (const Calls& side : sides) {
      Blame charge{Reason::kWentPast, side.front(), went_past(dispute, side)};
      if (!charge.culprits.empty()) charges.push_back(std::move(charge));
    }
    // Believe only a side that is not itself charged.
    for (const Blame& charge : charges) {
      const auto charges_it = [&](const Blame& other) {
        return contains(other.culprits, charge.call.rank);
      };
      if (std::any_of(charges.begin(), charges.end(), charges_it)) continue;
      if (!run_.from_engine()) return unless_call_was_extra(charge, dispute);
      if (!siblings_did_without(charge, dispute)) return charge;
      return Blame{Reason::kUndecided, charge.call, {}, dispute.stream->members};
    }
    return std::nullopt;
  }

  Ranks went_past(const Dispute& dispute, const Calls& side) {
    const Ranks holders = ranks_of(side);
    const Ranks& members = dispute.stream->members;
    Ranks past;
    for (std::size_t member = 0; member < members.size(); ++member) {
      if (contains(holders, members[member])) continue;
      if (order_.went_past(dispute, member, side.front())) past.push_back(members[member]);
    }
    return past;
  }

  // Whether a like group of the same stage went past the call too, and none made it. The call may
  // then be one too many.
  bool siblings_did_without(const Blame& charge, const Dispute& dispute) {
    const Stream& own = *dispute.stream;
    if (run_.mesh() == nullptr || own.transfers) return false;
    const auto stage = [&](const Stream& stream) {
      return run_.mesh()->coordinates(stream.members.front()).pp;
    };
    // Ranks that own different tensors rightly differ in their calls, but not in their sites.
    const bool owns_alike = run_.mesh()->parallel().layout != LayoutKind::kWholeParam;
    const auto is_the_call = [&](CallRef call) {
      const StoredLabel made = run_.key(call);
      const StoredLabel awaited = run_.key(charge.call);
      return owns_alike ? made == awaited : made.site == awaited.site && made.step == awaited.step;
    };
    bool did_without = false;
    for (const Stream& other : run_.streams()) {
      const bool sibling = &other != &own && !other.transfers &&
                           other.group->name() == own.group->name() && stage(other) == stage(own);
      if (!sibling || other.calls[0].empty()) continue;
      std::size_t position = 0;
      for (; other.call(0, position); ++position) {
        if (is_the_call(*other.call(0, position))) return false;
      }
      did_without |=
          order_.went_past({&other, std::min(position, dispute.position)}, 0, charge.call);
    }
    return did_without;
  }

  // Where labels are not unique, going past a call is no fault if earlier steps had no such call.
  Blame unless_call_was_extra(const Blame& charge, const Dispute& dispute) {
    const int step = run_.step(charge.call);
    const Ranks holders = without(ranks_of(dispute.present), charge.culprits);
    const auto all_have = [&](const Ranks& ranks, Habit habit) {
      return std::all_of(ranks.begin(), ranks.end(),
                         [&](GlobalRank rank) { return habits_.of(rank, step) == habit; });
    };
    const bool fewer = holders.size() < charge.culprits.size();
    const bool extra =
        all_have(charge.culprits, Habit::kKept) &&
        (all_have(holders, Habit::kBroke) || (fewer && all_have(holders, Habit::kTurned)));
    return extra ? Blame{Reason::kBrokeHabit, charge.call, holders} : charge;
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

  template <class Trouble>
  Blame by_conduct(const Calls& calls, const Ranks& involved, const Trouble& trouble) {
    const auto earlier = [&](CallRef a, CallRef b) { return run_.step(a) < run_.step(b); };
    Blame blame{Reason::kBrokeHabit, *std::min_element(calls.begin(), calls.end(), earlier)};
    blame.culprits = habits_.breakers(involved, run_.step(blame.call));
    if (blame.culprits.empty()) {
      blame.reason = Reason::kMinority;
      blame.culprits = outnumbered_in(run_, trouble);
    }
    if (blame.culprits.empty()) return {Reason::kUndecided, blame.call, {}, involved};
    // The finding is named after the call that the innocent were making.
    const auto innocent = std::find_if(calls.begin(), calls.end(), [&](CallRef call) {
      return !contains(blame.culprits, call.rank) && run_.step(call) == run_.step(blame.call);
    });
    if (innocent != calls.end()) blame.call = *innocent;
    return blame;
  }

  const RunRecord& run_;
  CallOrder order_;
  StrayCalls strays_;
  Habits habits_;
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
