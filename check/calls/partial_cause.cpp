// The root cause in dumps and logs.
#include <algorithm>

#include "check/calls/diagnosis.h"
#include "check/calls/minority.h"
#include "check/calls/partial_patterns.h"
#include "check/calls/stalls.h"

namespace shardcheck::calls {
namespace {

using Matches = std::vector<Match>;

// The first position of the stream that holds a `wanted` call.
template <class Predicate>
std::optional<Match> first_with(const RunRecord& run, const Stream& stream, Predicate wanted) {
  std::uint32_t first = Partial::kNowhere;
  for (const CallRef call : stream.all_calls()) {
    if (run.place(call).position < first && wanted(call)) first = run.place(call).position;
  }
  if (first == Partial::kNowhere) return std::nullopt;
  return match_at(run, stream, first);
}

// Calls that disagree may well have ended, so every position counts.
std::optional<Match> first_mismatch(const RunRecord& run, const Stream& stream) {
  std::map<std::uint32_t, CallRef> models;
  return first_with(run, stream, [&](CallRef call) {
    const CallRef model = models.try_emplace(run.place(call).position, call).first->second;
    return !can_meet(run, call, model) || run.signature(call).count != run.signature(model).count;
  });
}

// Those with culprits, as one; or else all.
Diagnosis fold(std::vector<Diagnosis> diagnoses) {
  const auto undecided = [](const Diagnosis& one) { return one.blame.culprits.empty(); };
  if (!std::ranges::all_of(diagnoses, undecided)) std::erase_if(diagnoses, undecided);
  return merged(diagnoses);
}

class PartialJudge {
 public:
  PartialJudge(const RunRecord& run, const Calls& overtaken)
      : run_(run), overtaken_(overtaken), patterns_(run) {
    const auto is_pending = [&](CallRef call) { return run.is_pending(call); };
    for (const Stream& stream : run.streams()) {
      if (auto match = first_mismatch(run, stream)) mismatches_.push_back(std::move(*match));
      if (auto match = first_with(run, stream, is_pending)) open_.push_back(std::move(*match));
    }
  }

  // Transfers may be paired wrongly where calls are lost, so their mismatch is weaker evidence.
  std::optional<Diagnosis> diagnose() {
    const auto is_sure = [&](const Match& one) { return !one.stream->transfers || holds_all(); };
    std::optional<Diagnosis> found = by_mismatch(filtered(mismatches_, is_sure));
    if (!found) found = by_stalls();
    if (!found) found = by_mismatch(mismatches_);
    if (!found) found = by_cycles();
    if (!found) found = by_dead_ends();
    return found;
  }

 private:
  // Whether every rank's record reaches back to its first call.
  bool holds_all() const {
    return std::ranges::none_of(run_.ranks(),
                                [&](GlobalRank rank) { return lost_calls(run_, rank); });
  }

  // `calls` are the ones in question, and `outnumbered` is asked if no pattern decides.
  template <class Outnumbered>
  Blame by_conduct(const Matches& matches, const Calls& calls, Outnumbered outnumbered) {
    std::set<std::uint64_t> groups;
    for (const Match& match : matches) groups.insert(match.stream->group->id());
    return blame_for_conduct(run_, calls, patterns_.breakers(calls, groups), outnumbered,
                             ranks_of(calls));
  }

  std::optional<Diagnosis> by_mismatch(const Matches& mismatches) {
    if (mismatches.empty()) return std::nullopt;
    Matches causes = mismatches;
    for (Match& match : causes) match.settled = true;
    const Fallout fallout(run_, causes);
    causes = filtered(mismatches, [&](Match match) {
      match.absent.clear();
      return !fallout.reaches(match);
    });
    std::vector<Diagnosis> diagnoses;
    for (const Match& match : causes.empty() ? mismatches : causes) {
      const Blame blame =
          by_conduct({match}, match.present, [&] { return outnumbered_in(run_, match); });
      diagnoses.push_back({FindingKind::kMismatch, blame, {match}});
    }
    return fold(std::move(diagnoses));
  }

  // The calls that wait for one of `ranks` directly, those that are next in line first.
  Matches awaiting(const Ranks& ranks) const {
    const auto is_one = [&](GlobalRank rank) { return contains(ranks, rank); };
    Matches found = filtered(open_, [&](const Match& match) {
      return std::ranges::any_of(match.stream->members, is_one) &&
             !without(ranks_of(match.present), ranks).empty();
    });
    const auto is_next = [&](CallRef call) { return !is_one(call.rank) && !run_.is_queued(call); };
    const Matches next = filtered(
        found, [&](const Match& one) { return std::ranges::any_of(one.present, is_next); });
    return next.empty() ? found : next;
  }

  std::optional<Diagnosis> accuse(Reason reason, const Ranks& ranks) const {
    const Matches matches = awaiting(ranks);
    if (matches.empty()) return std::nullopt;
    const Calls calls = calls_in(matches);
    const CallRef call =
        *std::ranges::find_if(calls, [&](CallRef one) { return !contains(ranks, one.rank); });
    return Diagnosis{FindingKind::kRankFailed, {reason, call, ranks}, matches};
  }

  Ranks lost_ranks() const { return run_.unrecorded(run_.ranks()); }

  std::optional<Diagnosis> by_stalls() {
    const Ranks idle = idle_ranks(run_, open_);
    Ranks sure = without(idle, ranks_of(overtaken_));
    std::erase_if(sure, [&](GlobalRank rank) { return run_.partial(rank).may_wait_unseen; });
    if (const Ranks stalled = stalled_ranks(run_, open_, overtaken_, idle); !stalled.empty()) {
      if (auto found = accuse(Reason::kStalled, united(stalled, sure))) return found;
    }
    if (idle.empty()) return std::nullopt;
    std::optional<Diagnosis> found = accuse(Reason::kStopped, sure.empty() ? idle : sure);
    if (!found) return std::nullopt;
    if (!sure.empty()) return weigh_idle(std::move(*found));
    found->kind = FindingKind::kDeadlock;
    found->blame = {Reason::kUnseen, found->blame.call, {}, united(idle, lost_ranks())};
    return found;
  }

  // Ranks with nothing to do may have finished, and those that wait made a call too many.
  Diagnosis weigh_idle(Diagnosis stopped) {
    const Ranks idle = stopped.blame.culprits;
    const Calls stuck = blocking_calls(run_, without(run_.ranks(), idle));
    if (idle.size() < stuck.size()) return stopped;
    const auto all_have = [&](std::initializer_list<Pattern> patterns) {
      return std::ranges::all_of(stuck, [&](CallRef call) {
        return std::ranges::count(patterns, patterns_.up_to(call).pattern) > 0;
      });
    };
    if (idle.size() == stuck.size() && all_have({Pattern::kKept})) return stopped;
    Blame blame{Reason::kBrokePattern, stopped.blame.call, ranks_of(stuck)};
    if (idle.size() == stuck.size() || !all_have({Pattern::kBroke, Pattern::kTurned})) {
      blame = {Reason::kUndecided, blame.call, {}, united(blame.culprits, idle)};
    }
    return {FindingKind::kDeadlock, blame, std::move(stopped.matches)};
  }

  // A member whose call is queued behind another has not arrived yet.
  Cycle without_queued_calls(Cycle cycle) const {
    for (Match& match : cycle.matches) {
      const Ranks holders = ranks_of(match.present);
      std::erase_if(match.present, [&](CallRef call) { return run_.is_queued(call); });
      append(match.absent, without(holders, ranks_of(match.present)));
    }
    return cycle;
  }

  std::optional<Diagnosis> by_cycles() {
    std::vector<Diagnosis> diagnoses;
    for (const Cycle& found : find_cycles(run_, open_)) {
      const Cycle cycle = without_queued_calls(found);
      const auto outnumbered = [&] { return holds_all() ? outnumbered_in(run_, cycle) : Ranks{}; };
      diagnoses.push_back({FindingKind::kDeadlock,
                           by_conduct(cycle.matches, calls_in(cycle.matches), outnumbered),
                           cycle.matches});
    }
    if (diagnoses.empty()) return std::nullopt;
    Diagnosis folded = fold(std::move(diagnoses));
    if (folded.blame.reason == Reason::kBrokePattern) return folded;
    const std::optional<Diagnosis> stopped = accuse(Reason::kStopped, outpaced_ranks(run_, open_));
    return stopped ? stopped : folded;
  }

  // Calls that wait for no rank whose record we have.
  std::optional<Diagnosis> by_dead_ends() const {
    const auto is_queued = [&](CallRef call) { return run_.is_queued(call); };
    Matches ends = filtered(open_, [&](const Match& match) {
      return match.absent.empty() && std::ranges::none_of(match.present, is_queued);
    });
    if (ends.empty()) ends = open_;
    if (ends.empty()) return std::nullopt;

    Ranks unstarted;
    Ranks unseen;
    for (const Match& match : ends) {
      append(unstarted, unstarted_ranks(run_, match));
      append(unseen, match.unknown);
    }
    if (auto found = accuse(Reason::kStalled, sorted_set(std::move(unstarted)))) return found;
    const Calls calls = calls_in(ends);
    Blame blame{Reason::kUnseen, calls.front()};
    const auto is_guessed = [&](const Match& end) { return run_.on_guessed_group(end.present[0]); };
    if (std::ranges::any_of(ends, is_guessed)) {
      // Any rank may be a member that never came.
      unseen = lost_ranks().empty() ? run_.ranks() : lost_ranks();
    } else if (unseen.empty()) {
      blame.reason = Reason::kAllMet;
      for (const Match& end : ends) append(unseen, end.stream->members);
    }
    blame.suspects = sorted_set(std::move(unseen));
    return Diagnosis{FindingKind::kDeadlock, blame, ends};
  }

  const RunRecord& run_;
  const Calls& overtaken_;
  PartialPatterns patterns_;
  Matches mismatches_;
  Matches open_;
};

}  // namespace

std::optional<Diagnosis> find_partial_cause(const RunRecord& run, const Calls& overtaken) {
  return PartialJudge(run, overtaken).diagnose();
}

}  // namespace shardcheck::calls
