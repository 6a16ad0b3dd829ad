#include "check/calls/reconcile.h"

#include <algorithm>

#include "check/calls/log_replay.h"

namespace shardcheck::calls {
namespace {

constexpr std::uint32_t kNowhere = Partial::kNowhere;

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
    std::sort(overtaken_.begin(), overtaken_.end());
    return std::move(overtaken_);
  }

 private:
  Partial& partial(GlobalRank rank) { return *histories_[rank.value].partial; }
  bool is_pending(CallRef call) const { return run_.event(call).state == EventState::kPending; }
  void set(CallRef call, bool finished) {
    histories_[call.rank.value].events[call.index].state =
        finished ? EventState::kCompleted : EventState::kPending;
  }

  std::uint32_t reached(const Stream& stream, GlobalRank rank) const {
    const std::vector<Group>& groups = run_.history(rank).groups;
    const auto found = std::find(groups.begin(), groups.end(), *stream.group);
    if (found == groups.end()) return kNowhere;
    return run_.partial(rank).groups[found - groups.begin()].reached;
  }

  // The collectives that some member has finished: a call that a dump no longer holds is one.
  std::uint32_t furthest_finished(const Stream& stream) const {
    std::uint32_t furthest = 0;
    for (std::size_t member = 0; member < stream.members.size(); ++member) {
      const GlobalRank rank = stream.members[member];
      const std::vector<std::uint32_t>& calls = stream.calls[member];
      const auto open = std::find_if(calls.begin(), calls.end(), [&](std::uint32_t index) {
        return is_pending({rank, index});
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
        return !is_pending(call) && !has_root(run_.signature(call).op);
      };
      if (std::any_of(calls.begin(), calls.end(), needed_it))
        partial(rank).record = Record::kOutdated;
    }
  }

  void settle_collectives(const Stream& stream) {
    const std::uint32_t finished = furthest_finished(stream);
    std::uint32_t made_by_all = kNowhere;
    for (const GlobalRank rank : stream.members) {
      if (run_.is_current(rank)) made_by_all = std::min(made_by_all, reached(stream, rank));
    }
    for (std::size_t member = 0; member < stream.members.size(); ++member) {
      for (const std::uint32_t index : stream.calls[member]) {
        const CallRef call{stream.members[member], index};
        const std::uint32_t position = run_.place(call).position;
        settle(call, position < made_by_all, position < finished);
      }
    }
  }

  void settle(CallRef call, bool made_by_all, bool finished_by_some) {
    switch (run_.partial(call.rank).completion) {
      case Completion::kUnknown:
        // Creating a communicator is logged only while it is unfinished.
        return set(call, made_by_all && run_.signature(call).op != Op::kBarrier);
      case Completion::kEnded:
        return set(call, made_by_all && (finished_by_some || !is_pending(call)));
      case Completion::kExact:
        if (!is_pending(call) || !made_by_all || !finished_by_some) return;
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
    for (const std::size_t member : {0, 1}) {
      for (const std::uint32_t index : stream.calls[member]) {
        const CallRef call{stream.members[member], index};
        if (run_.partial(call.rank).completion != Completion::kUnknown) continue;
        const bool met = stream.call(1 - member, run_.place(call).position).has_value();
        set(call, met || !run_.is_current(stream.members[1 - member]));
      }
    }
  }

  // Logs in which every call has its partners show no hang, whatever their order.
  void find_waits_in_logs() {
    const auto is_logged = [&](GlobalRank rank) {
      return run_.partial(rank).completion == Completion::kUnknown;
    };
    if (std::none_of(run_.ranks().begin(), run_.ranks().end(), is_logged)) return;
    Calls blocked = run_.find_calls([&](CallRef call) { return is_pending(call); });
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
    const Place place = run_.place(call);
    for (const CallRef partner : run_.streams()[place.stream].calls_at(place.position)) {
      set(partner, false);
      blocked.push_back(partner);
    }
  }

  // What follows a call that waits, waits too, and so do its partners.
  void spread_waits(Calls blocked) {
    std::vector<std::uint32_t> blocked_from;
    for (const GlobalRank rank : run_.ranks()) blocked_from.push_back(run_.call_count(rank));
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
    const bool guessed = run_.partial(rank).groups[run_.event(last).group].guessed;
    const Ranks& candidates = guessed ? run_.ranks() : group.members();
    const auto is_lost = [&](GlobalRank member) { return !run_.is_current(member); };
    partial(rank).may_wait_unseen |=
        std::any_of(candidates.begin(), candidates.end(), is_lost) ||
        (guessed && (group.size() == 1 || run_.place(last).position == 0));
  }

  std::span<History> histories_;
  RunRecord run_;  // sees the changes, except in which calls are queued
  Calls overtaken_;
};

}  // namespace

Calls reconcile(std::span<History> histories) { return Reconciler(histories).run(); }

}  // namespace shardcheck::calls
