#include "check/calls/match.h"

#include <algorithm>
#include <set>

namespace shardcheck::calls {

bool arguments_differ(const RunRecord& run, const Calls& calls) {
  const auto differs = [&](CallRef call) { return !can_meet(run, call, calls.front()); };
  return std::ranges::any_of(calls, differs) || !mismatched_pairs(run, calls).empty();
}

bool can_meet(const RunRecord& run, CallRef call, CallRef other) {
  if (shared_part(run.signature(call)) != shared_part(run.signature(other))) return false;
  // A description starts with the op, in which a send and its receive rightly differ.
  const auto told = [&](CallRef one) {
    const std::string_view text = run.description(one);
    return is_transfer(run.signature(one).op) ? text.substr(std::min(text.find('('), text.size()))
                                              : text;
  };
  return told(call) == told(other);
}

Match match_at(const RunRecord& run, const Stream& stream, std::size_t position) {
  Match match{&stream, position, stream.calls_at(position)};
  const Calls& present = match.present;
  for (std::size_t member = 0; member < stream.members.size(); ++member) {
    if (stream.call(member, position)) continue;
    const GlobalRank rank = stream.members[member];
    (run.is_current(rank) ? match.absent : match.unknown).push_back(rank);
  }
  match.arguments_differ = arguments_differ(run, present);
  bool any_queued = false;
  for (const CallRef call : present) {
    match.labels_differ |= run.key(call) != run.key(present.front());
    match.settled |= run.event(call).state == EventState::kCompleted;
    any_queued |= run.is_queued(call);
  }
  // A transfer may have run although both its batches still wait for others.
  match.settled |=
      stream.transfers && match.absent.empty() && !match.arguments_differ && !any_queued;
  return match;
}

std::optional<Match> first_open(const RunRecord& run, const Stream& stream) {
  std::size_t position = 0;
  std::size_t end = 0;
  for (std::size_t member = 0; member < stream.members.size(); ++member) {
    std::size_t done = stream.calls[member].size();
    end = std::max(end, done);
    while (done > 0 && run.is_pending(*stream.call(member, done - 1))) --done;
    position = std::max(position, done);
  }
  for (; position < end; ++position) {
    Match match = match_at(run, stream, position);
    if (!match.settled) return match;
  }
  return std::nullopt;
}

std::optional<Match> first_slip(const RunRecord& run, const Stream& stream) {
  const auto longest = std::ranges::max_element(stream.calls, {}, std::ranges::size);
  const GlobalRank reference = stream.members[longest - stream.calls.begin()];
  // Unless sites are declared, a send and its receive are on different lines.
  const bool steps_only = stream.transfers && !run.is_declared();
  const auto label = [&](CallRef call) {
    return steps_only ? StoredLabel{run.step(call)} : run.key(call);
  };
  std::size_t first = longest->size();
  for (std::size_t member = 0; member < stream.members.size(); ++member) {
    const std::vector<std::uint32_t>& calls = stream.calls[member];
    for (std::size_t position = 0; position < std::min(first, calls.size()); ++position) {
      const StoredLabel own = label({stream.members[member], calls[position]});
      if (own != label({reference, (*longest)[position]})) first = position;
    }
  }
  if (first == longest->size()) return std::nullopt;
  return match_at(run, stream, first);
}

std::vector<std::pair<CallRef, CallRef>> mismatched_pairs(const RunRecord& run,
                                                          const Calls& calls) {
  const auto is_exchange = [&](CallRef call) { return run.signature(call).op == Op::kAllToAll; };
  if (!std::ranges::all_of(calls, is_exchange)) return {};
  const Group& group = run.group(calls.front());
  std::vector<std::optional<CallRef>> by_member(group.size());
  std::vector<Pieces> pieces(group.size(), run.pieces(calls.front()));  // fills in for the absent
  for (const CallRef call : calls) {
    const int member = group.rank_of(call.rank).value().value;
    by_member[member] = call;
    pieces[member] = run.pieces(call);
  }
  std::vector<std::pair<CallRef, CallRef>> pairs;
  for (const PiecePair pair : mismatched_pieces(pieces)) {
    const auto& sender = by_member[pair.sender.value];
    const auto& receiver = by_member[pair.receiver.value];
    if (sender && receiver) pairs.emplace_back(*sender, *receiver);
  }
  return pairs;
}

Calls calls_in(const std::vector<Match>& matches) {
  Calls calls;
  for (const Match& match : matches) append(calls, match.present);
  return calls;
}

std::optional<CallRef> awaited_call(const RunRecord& run, const Calls& calls,
                                    const Ranks& culprits) {
  std::set<std::uint64_t> waits_on;
  for (const CallRef call : calls) {
    if (call.rank == culprits.front()) waits_on.insert(run.group(call).id());
  }
  std::optional<CallRef> first_innocent;
  for (const CallRef call : calls) {
    if (contains(culprits, call.rank)) continue;
    const Group& group = run.group(call);
    if (group.rank_of(culprits.front()) && !waits_on.contains(group.id())) return call;
    if (!first_innocent) first_innocent = call;
  }
  return first_innocent;
}

Fallout::Fallout(const RunRecord& run, const std::vector<Match>& matches)
    : first_tainted_(run.ranks().size(), kNever) {
  Calls carriers;  // everything that a rank does after such a call is tainted
  for (const Match& match : matches) {
    if (match.settled) append(carriers, match.present);
  }
  // Taint on one call of a stream reaches its later calls through their ranks.
  std::vector<std::uint32_t> spread_from(run.streams().size(), kNever);
  while (!carriers.empty()) {
    const CallRef carrier = carriers.back();
    carriers.pop_back();
    std::uint32_t& first = first_tainted_[carrier.rank.value];
    const std::uint32_t end = std::min(first, run.call_count(carrier.rank));
    first = std::min(first, carrier.index + 1);
    for (CallRef call{carrier.rank, carrier.index + 1}; call.index < end; ++call.index) {
      const Place place = run.place(call);
      if (run.event(call).state != EventState::kCompleted || place.stream < 0) continue;
      if (place.position >= spread_from[place.stream]) continue;
      spread_from[place.stream] = place.position;
      append(carriers, run.partners(call));
    }
  }
}

bool Fallout::reaches(const Match& match) const {
  const auto tainted = [&](CallRef call) { return call.index >= first_tainted_[call.rank.value]; };
  return std::ranges::any_of(match.present, tainted) ||
         std::ranges::any_of(match.absent, [&](GlobalRank rank) { return reaches(rank); });
}

}  // namespace shardcheck::calls
