#include "check/calls/went_past.h"

#include <algorithm>

#include "check/calls/minority.h"

namespace shardcheck::calls {
namespace {

Ranks uncharged_holders(const Blame& charge, const Match& match) {
  return without(ranks_of(match.present), charge.culprits);
}

Blame doubt(const Blame& charge, const Match& match) {
  return {Reason::kSkippedOrExtra, charge.call, {}, sorted_set(match.stream->members)};
}

}  // namespace

std::optional<Blame> WentPast::blame(const Match& match, const std::vector<Calls>& sides) {
  std::vector<Blame> charges;
  for (const Calls& side : sides) {
    Blame charge{Reason::kWentPast, side.front(), ranks_past(match, side)};
    if (!charge.culprits.empty()) charges.push_back(std::move(charge));
  }
  // Believe only a side that is not itself charged.
  for (const Blame& charge : charges) {
    const auto charges_it = [&](const Blame& other) {
      return contains(other.culprits, charge.call.rank);
    };
    if (std::ranges::any_of(charges, charges_it)) continue;
    return run_.is_declared() ? weigh_declared(charge, match) : weigh_undeclared(charge, match);
  }
  return std::nullopt;
}

Ranks WentPast::ranks_past(const Match& match, const Calls& side) {
  const Ranks holders = ranks_of(side);
  const Ranks& members = match.stream->members;
  Ranks past;
  for (std::size_t member = 0; member < members.size(); ++member) {
    if (contains(holders, members[member])) continue;
    if (order_.went_past(match, member, side.front())) past.push_back(members[member]);
  }
  return past;
}

Blame WentPast::weigh_declared(const Blame& charge, const Match& match) {
  if (const std::optional<bool> made = siblings_made(charge.call, match)) {
    return *made ? charge : doubt(charge, match);
  }
  if (!run_.site_of(run_.key(charge.call))->optional) return charge;
  const bool by_most = uncharged_holders(charge, match).size() > charge.culprits.size();
  const bool by_pattern = patterns_.of(charge.call.rank, run_.step(charge.call)) == Pattern::kKept;
  return by_most || by_pattern ? charge : doubt(charge, match);
}

// Whether the like groups of the same stage made the call. Empty if none has got so far.
std::optional<bool> WentPast::siblings_made(CallRef call, const Match& match) {
  const Stream& own = *match.stream;
  if (!run_.has_stages() || own.transfers) return std::nullopt;
  const auto stage = [&](const Stream& stream) { return run_.stage_of(stream.members.front()); };
  // Ranks that own different tensors rightly differ in their calls, but not in their sites.
  const bool owns_alike = run_.facts().same_tensors;
  const StoredLabel awaited = run_.key(call);
  const auto is_the_call = [&](const StoredLabel& made) {
    return owns_alike ? made == awaited : made.site == awaited.site && made.step == awaited.step;
  };
  std::optional<bool> made;
  for (const Stream& other : run_.streams()) {
    const bool sibling = &other != &own && !other.transfers &&
                         other.group->name() == own.group->name() && stage(other) == stage(own);
    if (!sibling || other.calls[0].empty()) continue;
    std::size_t position = 0;
    for (; other.call(0, position); ++position) {
      if (is_the_call(run_.key(*other.call(0, position)))) return true;
    }
    if (order_.went_past({&other, std::min(position, match.position)}, 0, call)) made = false;
  }
  return made;
}

// Nothing says which calls the program must make, so other evidence may speak against the labels.
Blame WentPast::weigh_undeclared(const Blame& charge, const Match& match) {
  const Ranks holders = uncharged_holders(charge, match);
  const auto all_have = [&](const Ranks& ranks, Pattern pattern) {
    return std::ranges::all_of(ranks, [&](GlobalRank rank) {
      return patterns_.of(rank, run_.step(charge.call)) == pattern;
    });
  };
  const bool fewer = holders.size() < charge.culprits.size();
  const bool charged_kept = all_have(charge.culprits, Pattern::kKept);
  if (charged_kept &&
      (all_have(holders, Pattern::kBroke) || (fewer && all_have(holders, Pattern::kTurned)))) {
    return {Reason::kBrokePattern, charge.call, holders};
  }
  if (all_have(holders, Pattern::kKept) && !charged_kept) return charge;

  const auto has_label = [&](CallRef call) { return run_.key(call) == run_.key(charge.call); };
  const auto votes = 2 * std::ranges::count_if(match.present, has_label);
  const auto members = std::ssize(match.stream->members);
  if (votes > members) return charge;
  const int uses = uses_of_label(charge.call, {charge.call.rank, charge.call.index + 1});
  const std::optional<bool> made = outsiders_made(charge.call, uses, match);
  const bool was_due = made.value_or(votes == members && uses == 1 && !charged_kept);
  return was_due ? charge : doubt(charge, match);
}

// The calls before `end`, of its rank, that have the label and op of `like`.
int WentPast::uses_of_label(CallRef like, CallRef end) const {
  int uses = 0;
  const Op op = run_.signature(like).op;
  for (CallRef call{end.rank}; call < end; ++call.index) {
    if (run_.key(call) == run_.key(like) && run_.signature(call).op == op) ++uses;
  }
  return uses;
}

// Whether a rank that has no part in the match used the call's label as often. Empty if none did,
// but none has used a group of that size either.
std::optional<bool> WentPast::outsiders_made(CallRef call, int uses, const Match& match) const {
  std::optional<bool> made;
  if (run_.key(call).site == 0) return made;
  for (const GlobalRank rank : without(run_.ranks(), sorted_set(match.stream->members))) {
    if (uses_of_label(call, {rank, run_.call_count(rank)}) >= uses) return true;
    if (!match.stream->transfers && used_like_group(run_, rank, run_.group(call))) made = false;
  }
  return made;
}

}  // namespace shardcheck::calls
