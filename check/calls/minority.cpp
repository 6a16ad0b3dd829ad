#include "check/calls/minority.h"

#include <algorithm>

namespace shardcheck::calls {
namespace {

// The calls outside the class that holds more than half of them.
template <class KeyOf>
Calls dissenters(const Calls& calls, KeyOf key_of) {
  const std::vector<Calls> sides = classes_by(calls, key_of);
  Calls rest;
  for (const Calls& side : sides) {
    if (2 * side.size() <= calls.size()) append(rest, side);
  }
  return rest.size() < calls.size() ? rest : Calls{};
}

// A rank that disagrees with itself, or the only one that is in every mismatched pair.
Ranks odd_one_in_all_to_all(const RunRecord& run, const Calls& calls) {
  const auto pairs = mismatched_pairs(run, calls);
  Ranks inconsistent;
  std::map<GlobalRank, std::size_t> involvement;
  for (const auto& [sender, receiver] : pairs) {
    if (sender == receiver) inconsistent.push_back(sender.rank);
    ++involvement[sender.rank];
    ++involvement[receiver.rank];
  }
  if (!inconsistent.empty()) return inconsistent;
  Ranks in_all;
  for (const auto& [rank, count] : involvement) {
    if (count == pairs.size()) in_all.push_back(rank);
  }
  return in_all.size() == 1 ? in_all : Ranks{};
}

// Asks the other groups that made the same call. Counts may rightly differ between groups.
Ranks outnumbered_by_other_groups(const RunRecord& run, const Match& match) {
  const auto choices = [&](CallRef call) {
    Signature signature = shared_part(run.signature(call));
    signature.count = 0;
    if (has_root(signature.op)) signature.peer = {run.group(call).rank_of(signature.peer)->value};
    return signature;
  };
  const StoredLabel key = run.key(match.present.front());
  Calls everywhere;
  for (const Stream& stream : run.streams()) {
    if (stream.group->name() != match.stream->group->name()) continue;
    for (const CallRef call : stream.calls_at(match.position)) {
      if (run.key(call) == key) everywhere.push_back(call);
    }
  }
  const Ranks odd = ranks_of(dissenters(everywhere, choices));
  const Ranks members = ranks_of(match.present);
  const Ranks in_line = without(members, odd);
  return in_line.empty() ? Ranks{} : without(members, in_line);
}

// Those who exited against those who wait for them directly.
Ranks outnumbered_at_exit(const Cycle& cycle, const Ranks& exited) {
  Calls waiting;
  for (const Match& match : cycle.matches) {
    const auto has_exited = [&](GlobalRank rank) { return contains(exited, rank); };
    if (std::ranges::any_of(match.absent, has_exited)) append(waiting, match.present);
  }
  const Ranks waiters = ranks_of(waiting);
  if (waiters.size() == exited.size() || without(waiters, exited) != waiters) return {};
  return waiters.size() < exited.size() ? waiters : exited;
}

// How many calls of `like`'s shape a rank has made, on any group of that size.
std::int64_t count_like(const RunRecord& run, GlobalRank rank, CallRef like) {
  const auto shape = [&](CallRef call) {
    Signature signature = shared_part(run.signature(call));
    signature.peer = {};
    return std::pair{signature, run.group(call).size()};
  };
  const auto is_alike = [&](CallRef call) { return shape(call) == shape(like); };
  return run.count_calls({rank, run.call_count(rank)}, is_alike);
}

// A crowd waits for the ranks in `small`, which wait for some of the crowd. Either they went
// astray, or those of the crowd left out a call that the rest of it made.
Ranks outnumbered_beside(const RunRecord& run, const Ranks& crowd, const Match& small) {
  Ranks holders = ranks_of(small.present);
  const Ranks absent = sorted_set(small.absent);
  if (absent.empty() || !without(absent, crowd).empty()) return {};
  if (holders.size() > absent.size()) return {};  // a majority of its own

  if (small.stream->transfers) return {};  // others' transfers follow their own roles
  const CallRef call = small.present.front();
  const std::int64_t made_by_absent = count_like(run, absent.front(), call);
  const Ranks bystanders = without(crowd, absent);
  const auto made_more = std::ranges::count_if(
      bystanders, [&](GlobalRank rank) { return count_like(run, rank, call) > made_by_absent; });
  if (made_more > 0) return 2 * made_more > std::ssize(bystanders) ? absent : Ranks{};
  const auto votes = [&](GlobalRank rank) { return used_like_group(run, rank, run.group(call)); };
  const bool outnumbered = holders.size() < absent.size() || std::ranges::any_of(bystanders, votes);
  return outnumbered ? holders : Ranks{};
}

Ranks outnumbered_in_cycle(const RunRecord& run, const Cycle& cycle) {
  const auto callers = [](const Match& match) { return match.present.size(); };
  const Match& largest = *std::ranges::max_element(cycle.matches, {}, callers);
  const Ranks crowd = ranks_of(largest.present);
  if (crowd.size() <= largest.absent.size()) return {};
  Ranks odd;
  for (const Match& other : cycle.matches) {
    if (&other == &largest) continue;
    const Ranks found = outnumbered_beside(run, crowd, other);
    if (found.empty()) return {};
    append(odd, found);
  }
  odd = sorted_set(std::move(odd));
  return odd.size() < crowd.size() ? odd : Ranks{};
}

}  // namespace

bool used_like_group(const RunRecord& run, GlobalRank rank, const Group& group) {
  for (CallRef call{rank}; call.index < run.call_count(rank); ++call.index) {
    const bool finished = run.event(call).state == EventState::kCompleted;
    const Op op = run.signature(call).op;
    if (!finished || is_transfer(op) || op == Op::kCreateGroup) continue;
    if (run.group(call).size() == group.size()) return true;
  }
  return false;
}

Ranks outnumbered_in(const RunRecord& run, const Match& match) {
  const Calls& calls = match.present;
  if (run.is_declared() && match.labels_differ) {
    return ranks_of(dissenters(calls, [&](CallRef call) { return run.key(call); }));
  }
  const auto arguments = [&](CallRef call) {
    const bool even = run.signature(call).op == Op::kAllToAll && run.pieces(call).even();
    return std::tuple{shared_part(run.signature(call)), even ? run.pieces(call).even_piece : -1,
                      run.description(call)};
  };
  const auto is_uneven_exchange = [&](CallRef call) { return !run.pieces(call).even(); };
  const auto shared = [&](CallRef call) { return shared_part(run.signature(call)); };
  const bool uneven = std::ranges::any_of(calls, is_uneven_exchange);
  if (uneven && classes_by(calls, shared).size() == 1) return odd_one_in_all_to_all(run, calls);
  const Ranks odd = ranks_of(uneven ? dissenters(calls, shared) : dissenters(calls, arguments));
  return odd.empty() && run.is_declared() ? outnumbered_by_other_groups(run, match) : odd;
}

Ranks outnumbered_in(const RunRecord& run, const Cycle& cycle) {
  Ranks absent;
  for (const Match& match : cycle.matches) append(absent, match.absent);
  const Ranks exited = filtered(sorted_set(std::move(absent)), [&](GlobalRank rank) {
    return run.history(rank).ending == Ending::kReturned;
  });
  return exited.empty() ? outnumbered_in_cycle(run, cycle) : outnumbered_at_exit(cycle, exited);
}

}  // namespace shardcheck::calls
