// Real ranks wait in their library, so only the clock tells a deadlock from a slow rank.
#include <algorithm>
#include <thread>

#include "frontends/torch/session_loop.h"

namespace shardcheck::torch {
namespace {

// A library may buffer a call, or let the host run ahead, so its rank may only be computing.
constexpr real::Seconds kStandstill{5};
constexpr real::Seconds kSlowTick{0.5};
constexpr real::Seconds kNap{0.02};

class WatchedSession final : public Session {
 public:
  explicit WatchedSession(const SessionPlan& plan)
      : Session(plan),
        timeout_(plan.timeout_seconds),
        standstill_(std::min(kStandstill, timeout_)),
        unawaited_(ranks_.size()) {}

 private:
  void read_messages() override {
    // While no rank asks, reading in batches leaves them the processor.
    if (Clock::now() - last_question_ > kSlowTick) std::this_thread::sleep_for(kNap);
    Session::read_messages();
    settle_departures();
  }

  // Real ranks wait for each answer, so the servers are asked only when there is a reason.
  bool is_time_to_look_around(Clock::time_point last) const override {
    const bool has_ended = std::ranges::any_of(channels_, &Channel::ended);
    return Clock::now() - (has_ended ? last : std::max(last, patience_.last_progress())) >=
           kSlowTick;
  }

  // The rank makes the call once it has the answer. Its waits are the library's, and want none.
  void post(const Origin& origin, Message message) override {
    bool is_admitted = true;
    try {
      is_admitted = router_.post(origin, message);
    } catch (const std::invalid_argument& error) {
      return end_rank(origin, error.what());
    }
    if (message.fields().integer("ticket") > 0) last_question_ = Clock::now();
    if (!is_admitted) note_failure();
    if (is_admitted && message.fields().flag("departs")) {
      return departures_.push_back({std::move(message), origin, Clock::now()});
    }
    settle_call(origin, std::move(message), is_admitted);
  }

  void settle_call(const Origin& origin, Message call, bool is_admitted) {
    if (is_admitted) answer(origin, call.fields(), {});
    call.header.erase("ticket");
    if (is_admitted && !call.fields().flag("is_awaited")) {
      unawaited_[origin.rank.value] = Wait{std::move(call), origin};
      return;
    }
    unawaited_[origin.rank.value].reset();
    begin_wait(origin, std::move(call));
  }

  void look_around() override {
    Session::look_around();
    const Clock::time_point progress = patience_.last_progress();
    if (Clock::now() - progress < standstill_ || last_look_at_stacks_ > progress) return;
    last_look_at_stacks_ = Clock::now();
    notice_held_hosts();
  }

  // NCCL holds the host in a call that should return at once, whenever it needs a new connection.
  // Only the stacks show that, and they take a signal, so a job that may go on is left alone.
  void notice_held_hosts() {
    std::set<int> unaccounted;
    for (int rank = 0; rank < std::ssize(ranks_); ++rank) {
      if (has_stopped(ranks_[rank])) continue;
      const std::optional<Wait>& call = unawaited_[rank];
      if (!call || !router_.is_pending({rank}, call->request.fields().integer("work"))) return;
      unaccounted.insert(rank);
    }
    if (unaccounted.empty()) return;
    const Message report = server_.ask("stacks");
    for (const Fields& thread : report.fields().objects("stacks")) {
      if (!thread.flag("is_in_library") || unaccounted.erase(thread.index("rank")) == 0) continue;
      if (auto call = std::exchange(unawaited_[thread.index("rank")], {})) {
        begin_wait(call->origin, std::move(call->request));
      }
    }
  }

  // Their partners may not ask, so they wait for those; but not for ever, as the library would not.
  void settle_departures() {
    departures_.remove_if([this](Wait& call) {
      const bool has_matched =
          !router_.is_pending(call.origin.rank, call.request.fields().integer("work"));
      if (!has_matched && !has_failure_ && Clock::now() - call.since < standstill_) return false;
      patience_.note_progress();
      settle_call(call.origin, std::move(call.request), has_matched || !has_failure_);
      return true;
    });
  }

  bool stands_still() override {
    const auto has_ended = [](const RankState& rank) { return rank.ended_at != nullptr; };
    const Seconds quiet = Clock::now() - patience_.last_progress();
    if (std::ranges::all_of(ranks_, has_ended)) return true;
    if (has_failure_) return quiet >= 2 * kSlowTick;
    // Another thread of a waiting rank may only be slow.
    const auto has_company = [](const RankState& rank) {
      return !rank.waits.empty() && rank.waits.back().request.fields().flag("has_company");
    };
    return quiet >= (std::ranges::any_of(ranks_, has_company) ? timeout_ : standstill_);
  }

  std::vector<Finding> final_findings() const override {
    const auto lost_its_network = [](const RankState& rank) {
      return rank.is_cut_off && rank.waits.empty();
    };
    return std::ranges::any_of(ranks_, lost_its_network) ? proven_so_far() : explain();
  }

  bool has_stopped(const RankState& rank) const override {
    return rank.ended_at != nullptr || rank.is_cut_off || !rank.waits.empty();
  }

  // A library that has lost a peer, or has waited too long for one, aborts its process.
  bool was_aborted_as_victim(const RankState& rank) const override {
    return has_failure_ || !rank.waits.empty();
  }

  bool is_out_of_patience() override { return !is_stuck() && Session::is_out_of_patience(); }

  Seconds timeout_;
  Seconds standstill_;
  std::vector<std::optional<Wait>> unawaited_;  // each rank's last call, unless it blocks
  Clock::time_point last_look_at_stacks_;
  std::list<Wait> departures_;  // calls that are not those that were due
  Clock::time_point last_question_ = Clock::now();
};

}  // namespace

SessionOutcome run_watched_session(const SessionPlan& plan, const std::stop_token& stop) {
  return WatchedSession(plan).run(stop);
}

}  // namespace shardcheck::torch
