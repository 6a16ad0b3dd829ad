#include "check/calls/partial_cause.h"

#include <algorithm>

#include "check/calls/minority.h"
#include "check/calls/patterns.h"
#include "check/calls/stalls.h"

namespace shardcheck::hang {
namespace {

using Disputes = std::vector<Dispute>;

// Calls that disagree may well have ended, so every position counts.
std::optional<Dispute> first_mismatch(const RunRecord& run, const Stream& stream) {
  std::map<std::uint32_t, CallRef> models;
  std::uint32_t first = Partial::kNowhere;
  for (std::size_t member = 0; member < stream.members.size(); ++member) {
    for (const std::uint32_t index : stream.calls[member]) {
      const CallRef call{stream.members[member], index};
      const std::uint32_t position = run.place(call).position;
      if (position >= first) break;
      const CallRef model = models.try_emplace(position, call).first->second;
      const bool same_pieces = run.signature(call).count == run.signature(model).count;
      if (!can_meet(run, call, model) || !same_pieces) first = position;
    }
  }
  if (first == Partial::kNowhere) return std::nullopt;
  return dispute_at(run, stream, first);
}

std::optional<Dispute> first_pending(const RunRecord& run, const Stream& stream) {
  std::uint32_t first = Partial::kNowhere;
  for (std::size_t member = 0; member < stream.members.size(); ++member) {
    for (const std::uint32_t index : stream.calls[member]) {
      const CallRef call{stream.members[member], index};
      if (run.event(call).state != EventState::kPending) continue;
      first = std::min(first, run.place(call).position);
      break;
    }
  }
  if (first == Partial::kNowhere) return std::nullopt;
  return dispute_at(run, stream, first);
}

template <class Predicate>
Disputes those(Disputes disputes, Predicate wanted) {
  std::erase_if(disputes, [&](const Dispute& dispute) { return !wanted(dispute); });
  return disputes;
}

// Those with culprits, as one; or else all.
Diagnosis fold(std::vector<Diagnosis> diagnoses) {
  const auto undecided = [](const Diagnosis& one) { return one.blame.culprits.empty(); };
  if (!std::all_of(diagnoses.begin(), diagnoses.end(), undecided))
    std::erase_if(diagnoses, undecided);
  return merged(diagnoses);
}

class PartialJudge {
 public:
  PartialJudge(const RunRecord& run, const Calls& overtaken)
      : run_(run), overtaken_(overtaken), patterns_(run) {
    for (const Stream& stream : run.streams()) {
      if (auto dispute = first_mismatch(run, stream)) mismatches_.push_back(std::move(*dispute));
      if (auto dispute = first_pending(run, stream)) open_.push_back(std::move(*dispute));
    }
  }

  // Transfers may be paired wrongly where calls are lost, so their mismatch is weaker evidence.
  std::optional<Diagnosis> verdict() {
    const auto is_sure = [&](const Dispute& one) { return !one.stream->transfers || holds_all(); };
    std::optional<Diagnosis> found = by_mismatch(those(mismatches_, is_sure));
    if (!found) found = by_stalls();
    if (!found) found = by_mismatch(mismatches_);
    if (!found) found = by_knots();
    if (!found) found = by_dead_ends();
    return found;
  }

 private:
  // Whether every rank's record reaches back to its first call.
  bool holds_all() const {
    return std::none_of(run_.ranks().begin(), run_.ranks().end(),
                        [&](GlobalRank rank) { return lost_calls(run_, rank); });
  }

  // `calls` are the ones in question, and `outnumbered` is asked if no pattern decides.
  template <class Outnumbered>
  Blame by_conduct(const Disputes& disputes, const Calls& calls, Outnumbered outnumbered) {
    std::set<std::uint64_t> groups;
    for (const Dispute& dispute : disputes) groups.insert(dispute.stream->group->id());
    Blame blame{Reason::kBrokeHabit, calls.front(), patterns_.breakers(calls, groups)};
    if (blame.culprits.empty()) blame = {Reason::kMinority, calls.front(), outnumbered()};
    if (blame.culprits.empty()) return {Reason::kUndecided, calls.front(), {}, ranks_of(calls)};
    blame.call = awaited_call(run_, calls, blame.culprits).value_or(blame.call);
    return blame;
  }

  std::optional<Diagnosis> by_mismatch(const Disputes& mismatches) {
    if (mismatches.empty()) return std::nullopt;
    Disputes causes = mismatches;
    for (Dispute& dispute : causes) dispute.settled = true;
    const Fallout fallout(run_, causes);
    causes = those(mismatches, [&](Dispute dispute) {
      dispute.absent.clear();
      return !fallout.reaches(dispute);
    });
    std::vector<Diagnosis> diagnoses;
    for (const Dispute& dispute : causes.empty() ? mismatches : causes) {
      const Blame blame =
          by_conduct({dispute}, dispute.present, [&] { return outnumbered_in(run_, dispute); });
      diagnoses.push_back({FindingKind::kMismatch, blame, {dispute}});
    }
    return fold(std::move(diagnoses));
  }

  // The calls that wait for one of `ranks` directly, those that are next in line first.
  Disputes awaiting(const Ranks& ranks) const {
    const auto is_one = [&](GlobalRank rank) { return contains(ranks, rank); };
    Disputes found = those(open_, [&](const Dispute& dispute) {
      return std::any_of(dispute.stream->members.begin(), dispute.stream->members.end(), is_one) &&
             !without(ranks_of(dispute.present), ranks).empty();
    });
    const auto is_next = [&](CallRef call) { return !is_one(call.rank) && !run_.is_queued(call); };
    const Disputes next = those(found, [&](const Dispute& dispute) {
      return std::any_of(dispute.present.begin(), dispute.present.end(), is_next);
    });
    return next.empty() ? found : next;
  }

  std::optional<Diagnosis> accuse(Reason reason, const Ranks& ranks) const {
    const Disputes disputes = awaiting(ranks);
    if (disputes.empty()) return std::nullopt;
    const Calls calls = calls_in(disputes);
    const CallRef call = *std::find_if(calls.begin(), calls.end(),
                                       [&](CallRef one) { return !contains(ranks, one.rank); });
    return Diagnosis{FindingKind::kRankFailed, {reason, call, ranks}, disputes};
  }

  Ranks lost_ranks() const {
    Ranks lost = run_.ranks();
    std::erase_if(lost,
                  [&](GlobalRank rank) { return run_.partial(rank).record == Record::kCurrent; });
    return lost;
  }

  std::optional<Diagnosis> by_stalls() {
    const Ranks idle = idle_ranks(run_, open_);
    Ranks sure = without(idle, ranks_of(overtaken_));
    std::erase_if(sure, [&](GlobalRank rank) { return run_.partial(rank).may_wait_unseen; });
    if (Ranks stalled = stalled_ranks(run_, open_, overtaken_, idle); !stalled.empty()) {
      append(stalled, sure);
      if (auto found = accuse(Reason::kStalled, sorted_set(std::move(stalled)))) return found;
    }
    if (idle.empty()) return std::nullopt;
    std::optional<Diagnosis> found = accuse(Reason::kStopped, sure.empty() ? idle : sure);
    if (!found) return std::nullopt;
    if (!sure.empty()) return weigh_idle(std::move(*found));
    Ranks suspects = idle;
    append(suspects, lost_ranks());
    found->kind = FindingKind::kDeadlock;
    found->blame = {Reason::kUnseen, found->blame.call, {}, sorted_set(std::move(suspects))};
    return found;
  }

  // Ranks with nothing to do may have finished, and those that wait made a call too many.
  Diagnosis weigh_idle(Diagnosis stopped) {
    const Ranks idle = stopped.blame.culprits;
    Calls stuck;
    for (const GlobalRank rank : without(run_.ranks(), idle)) {
      if (const auto call = blocking_call(run_, rank)) stuck.push_back(*call);
    }
    if (idle.size() < stuck.size()) return stopped;
    const auto all_have = [&](std::initializer_list<Habit> habits) {
      return std::all_of(stuck.begin(), stuck.end(), [&](CallRef call) {
        return std::count(habits.begin(), habits.end(), patterns_.up_to(call).habit) > 0;
      });
    };
    if (idle.size() == stuck.size() && all_have({Habit::kKept})) return stopped;
    Blame blame{Reason::kBrokeHabit, stopped.blame.call, ranks_of(stuck)};
    if (idle.size() == stuck.size() || !all_have({Habit::kBroke, Habit::kTurned})) {
      append(blame.culprits, idle);
      blame = {Reason::kUndecided, blame.call, {}, sorted_set(blame.culprits)};
    }
    return {FindingKind::kDeadlock, blame, std::move(stopped.disputes)};
  }

  // A member whose call is queued behind another has not arrived yet.
  Knot without_queued_calls(Knot knot) const {
    for (Dispute& dispute : knot.disputes) {
      const Ranks holders = ranks_of(dispute.present);
      std::erase_if(dispute.present, [&](CallRef call) { return run_.is_queued(call); });
      append(dispute.absent, without(holders, ranks_of(dispute.present)));
    }
    return knot;
  }

  std::optional<Diagnosis> by_knots() {
    std::vector<Diagnosis> diagnoses;
    for (const Knot& found : find_knots(run_, open_)) {
      const Knot knot = without_queued_calls(found);
      const auto outnumbered = [&] { return holds_all() ? outnumbered_in(run_, knot) : Ranks{}; };
      diagnoses.push_back({FindingKind::kDeadlock,
                           by_conduct(knot.disputes, calls_in(knot.disputes), outnumbered),
                           knot.disputes});
    }
    if (diagnoses.empty()) return std::nullopt;
    Diagnosis folded = fold(std::move(diagnoses));
    if (folded.blame.reason == Reason::kBrokeHabit) return folded;
    const std::optional<Diagnosis> stopped = accuse(Reason::kStopped, outpaced_ranks(run_, open_));
    return stopped ? stopped : folded;
  }

  bool is_guessed(const Dispute& dispute) const {
    const CallRef call = dispute.present.front();
    return run_.partial(call.rank).groups[run_.event(call).group].guessed;
  }

  // Calls that wait for no rank whose record we have.
  std::optional<Diagnosis> by_dead_ends() const {
    const auto is_queued = [&](CallRef call) { return run_.is_queued(call); };
    Disputes ends = those(open_, [&](const Dispute& dispute) {
      return dispute.absent.empty() &&
             std::none_of(dispute.present.begin(), dispute.present.end(), is_queued);
    });
    if (ends.empty()) ends = open_;
    if (ends.empty()) return std::nullopt;

    Ranks unstarted;
    Ranks unseen;
    for (const Dispute& dispute : ends) {
      append(unstarted, unstarted_ranks(run_, dispute));
      append(unseen, dispute.unknown);
    }
    if (auto found = accuse(Reason::kStalled, sorted_set(std::move(unstarted)))) return found;
    const Calls calls = calls_in(ends);
    Blame blame{Reason::kUnseen, calls.front()};
    if (std::any_of(ends.begin(), ends.end(),
                    [&](const Dispute& end) { return is_guessed(end); })) {
      // Any rank may be a member that never came.
      unseen = lost_ranks().empty() ? run_.ranks() : lost_ranks();
    } else if (unseen.empty()) {
      blame.reason = Reason::kAllMet;
      for (const Dispute& end : ends) append(unseen, end.stream->members);
    }
    blame.suspects = sorted_set(std::move(unseen));
    return Diagnosis{FindingKind::kDeadlock, blame, ends};
  }

  const RunRecord& run_;
  const Calls& overtaken_;
  Patterns patterns_;
  Disputes mismatches_;
  Disputes open_;
};

}  // namespace

std::optional<Diagnosis> find_partial_cause(const RunRecord& run, const Calls& overtaken) {
  return PartialJudge(run, overtaken).verdict();
}

}  // namespace shardcheck::hang
