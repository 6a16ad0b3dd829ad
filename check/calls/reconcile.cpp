#include "check/calls/reconcile.h"

#include <algorithm>

namespace shardcheck::calls {
namespace {

constexpr std::uint32_t kNowhere = Partial::kNowhere;

// A host logs calls that its device has yet to reach, so calls that all members logged may still
// wait for each other. This runs each rank's calls one after another. A pending call never runs.
// Unless `transfers_block`, other transfers always do, as they would if they were posted ahead.
// Returns, by rank, the first call that cannot run, or else its number of calls.
std::vector<std::uint32_t> replay_logs(const RunRecord& run, bool transfers_block) {
  std::vector<std::uint32_t> next(run.ranks().size());    // by rank
  std::vector<std::uint32_t> posted(run.ranks().size());  // by rank
  Ranks movable = run.ranks();
  std::map<Place, std::size_t> awaited;  // members, by place

  const auto post = [&](CallRef call) {
    const Place place = run.place(call);
    if (place.stream < 0) return;
    const auto [meeting, added] = awaited.try_emplace(place);
    if (added) meeting->second = run.partners(call).size();
    if (--meeting->second > 0) return;
    awaited.erase(meeting);
    append(movable, run.stream(call).members);
  };
  const auto can_finish = [&](CallRef call) {
    if (run.is_pending(call)) return false;
    if (is_transfer(run.signature(call).op) && !transfers_block) return true;
    return !awaited.contains(run.place(call));
  };

  while (!movable.empty()) {
    const GlobalRank rank = movable.back();
    movable.pop_back();
    // Posts one call or batch after another, until one cannot finish.
    for (std::uint32_t& first = next[rank.value]; first < run.call_count(rank);) {
      const std::uint32_t end = run.history(rank).batch_end(first);
      for (std::uint32_t& index = posted[rank.value]; index < end; ++index) post({rank, index});
      CallRef call{rank, first};
      while (call.index < end && can_finish(call)) ++call.index;
      if (call.index < end) break;
      first = end;
    }
  }
  return next;
}

class Reconciler {
 public:
  explicit Reconciler(std::span<History> histories) : histories_(histories), run_(histories) {}

  Calls run() && {
    for (const Stream& stream : run_.streams()) {
      if (!stream.transfers) find_outdated(stream);
    }
    for (const Stream& stream : run_.streams()) {
      stream.transfers ? settle_transfers(stream) : settle_collectives(stream);
    }
    find_waits_in_logs();
    for (const GlobalRank rank : run_.ranks()) doubt_last_call(rank);
    std::ranges::sort(overtaken_);
    return std::move(overtaken_);
  }

 private:
  Partial& partial(GlobalRank rank) { return *histories_[rank.value].partial; }
  void set(CallRef call, bool finished) {
    histories_[call.rank.value].events[call.index].state =
        finished ? EventState::kCompleted : EventState::kPending;
  }

  std::uint32_t reached(const Stream& stream, GlobalRank rank) const {
    const std::vector<Group>& groups = run_.history(rank).groups;
    const auto found = std::ranges::find(groups, *stream.group);
    if (found == groups.end()) return kNowhere;
    return run_.partial(rank).groups[found - groups.begin()].reached;
  }

  // The collectives that some member has finished: a call that a dump no longer holds is one.
  std::uint32_t furthest_finished(const Stream& stream) const {
    std::uint32_t furthest = 0;
    for (std::size_t member = 0; member < stream.members.size(); ++member) {
      const GlobalRank rank = stream.members[member];
      const std::vector<std::uint32_t>& calls = stream.calls[member];
      const auto open = std::ranges::find_if(calls, [&](std::uint32_t index) {
        return run_.is_pending({rank, index});
      });
      const std::uint32_t finished =
          open == calls.end() ? reached(stream, rank) : run_.place({rank, *open}).position;
      if (finished != kNowhere) furthest = std::max(furthest, finished);
    }
    return furthest;
  }

  // Others finished a call that needs this member, so its record was taken too early. Where a
  // failed call counts as finished, it takes a second one to show that.
  void find_outdated(const Stream& stream) {
    const std::uint32_t finished = furthest_finished(stream);
    for (const GlobalRank rank : stream.members) {
      const std::uint32_t next = reached(stream, rank);
      if (!run_.is_current(rank) || next >= finished) continue;
      if (run_.partial(rank).completion == Completion::kEnded && next + 1 == finished) continue;
      const Calls calls = stream.calls_at(next);
      const auto needed_it = [&](CallRef call) {
        return !run_.is_pending(call) && !has_root(run_.signature(call).op);
      };
      if (std::ranges::any_of(calls, needed_it)) partial(rank).record = Record::kOutdated;
    }
  }

  void settle_collectives(const Stream& stream) {
    const std::uint32_t finished = furthest_finished(stream);
    std::uint32_t made_by_all = kNowhere;
    for (const GlobalRank rank : stream.members) {
      if (run_.is_current(rank)) made_by_all = std::min(made_by_all, reached(stream, rank));
    }
    for (const CallRef call : stream.all_calls()) {
      const std::uint32_t position = run_.place(call).position;
      settle(call, position < made_by_all, position < finished);
    }
  }

  void settle(CallRef call, bool made_by_all, bool finished_by_some) {
    switch (run_.partial(call.rank).completion) {
      case Completion::kUnknown:
        // Creating a communicator is logged only while it is unfinished.
        return set(call, made_by_all && run_.signature(call).op != Op::kBarrier);
      case Completion::kEnded:
        return set(call, made_by_all && (finished_by_some || !run_.is_pending(call)));
      case Completion::kExact:
        if (!run_.is_pending(call) || !made_by_all || !finished_by_some) return;
        // A root, or a link of a chain, finishes without the members after it.
        if (has_root(run_.signature(call).op)) {
          partial(call.rank).may_wait_unseen = true;
        } else if (run_.is_current(call.rank)) {
          overtaken_.push_back(call);
        }
        return set(call, true);
    }
  }

  void settle_transfers(const Stream& stream) {
    for (const CallRef call : stream.all_calls()) {
      if (run_.partial(call.rank).completion != Completion::kUnknown) continue;
      set(call, run_.partners(call).size() == 2 || !run_.is_current(run_.signature(call).peer));
    }
  }

  // Logs in which every call has its partners show no hang, whatever their order.
  void find_waits_in_logs() {
    const auto is_logged = [&](GlobalRank rank) {
      return run_.partial(rank).completion == Completion::kUnknown;
    };
    if (std::ranges::none_of(run_.ranks(), is_logged)) return;
    Calls blocked = run_.find_calls(run_.ranks(), [&](CallRef c) { return run_.is_pending(c); });
    if (blocked.empty()) return;
    const std::vector<std::uint32_t> at_worst = replay_logs(run_, true);
    const std::vector<std::uint32_t> at_best = replay_logs(run_, false);
    for (const GlobalRank rank : run_.ranks()) {
      partial(rank).may_wait_unseen |= at_worst[rank.value] < run_.call_count(rank);
      const CallRef stuck{rank, at_best[rank.value]};
      if (stuck.index < run_.call_count(rank) && !is_transfer(run_.signature(stuck).op)) {
        block(stuck, blocked);
      }
    }
    spread_waits(std::move(blocked));
  }

  void block(CallRef call, Calls& blocked) {
    if (run_.event(call).state != EventState::kCompleted) return;
    for (const CallRef partner : run_.partners(call)) {
      set(partner, false);
      blocked.push_back(partner);
    }
  }

  // What follows a call that waits, waits too, and so do its partners.
  void spread_waits(Calls blocked) {
    auto blocked_from = transformed(run_.ranks(), [&](auto rank) { return run_.call_count(rank); });
    while (!blocked.empty()) {
      CallRef call = blocked.back();
      blocked.pop_back();
      const std::uint32_t end = blocked_from[call.rank.value];
      call.index = run_.history(call.rank).batch_end(call.index);
      blocked_from[call.rank.value] = std::min(end, call.index);
      for (; call.index < end; ++call.index) block(call, blocked);
    }
  }

  // A rank's last call may have failed for want of a member whose record cannot show that.
  void doubt_last_call(GlobalRank rank) {
    if (run_.partial(rank).completion != Completion::kEnded || run_.call_count(rank) == 0) return;
    const CallRef last{rank, run_.call_count(rank) - 1};
    const Group& group = run_.group(last);
    const bool guessed = run_.on_guessed_group(last);
    const Ranks& candidates = guessed ? run_.ranks() : group.members();
    const auto is_lost = [&](GlobalRank member) { return !run_.is_current(member); };
    partial(rank).may_wait_unseen |=
        std::ranges::any_of(candidates, is_lost) ||
        (guessed && (group.size() == 1 || run_.place(last).position == 0));
  }

  std::span<History> histories_;
  RunRecord run_;  // sees the changes, except in which calls are queued
  Calls overtaken_;
};

}  // namespace

Calls reconcile(std::span<History> histories) { return Reconciler(histories).run(); }

}  // namespace shardcheck::calls
