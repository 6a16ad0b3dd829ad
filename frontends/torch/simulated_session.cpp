// Simulated ranks say when they cannot go on, so a deadlock is a state, and time can jump.
#include <algorithm>

#include "frontends/torch/session_loop.h"

namespace shardcheck::torch {
namespace {

// Waits that a host may leave behind, as a GPU's queue of launches is finite too.
constexpr int kMostRoundsAhead = 64;

class SimulatedSession final : public Session {
 public:
  using Session::Session;

 private:
  // The run as it was before hosts went past waits that hold only a stream.
  struct Standstill {
    std::vector<Finding> findings;
    std::vector<History> histories;
    std::vector<std::pair<GlobalRank, std::int64_t>> works;  // that they left behind
    int rounds = 0;
  };

  bool is_time_to_look_around(Clock::time_point last) const override {
    return Clock::now() - last >= kTick;
  }

  void look_around() override {
    Session::look_around();
    expire_a_store_wait(false);
  }

  void post(const Origin& origin, Message call) override {
    try {
      router_.post(origin, call);
    } catch (const std::invalid_argument& error) {
      return end_rank(origin, error.what());
    }
    if (call.fields().integer("ticket") > 0) begin_wait(origin, std::move(call));
  }

  bool has_stopped(const RankState& rank) const override {
    return rank.ended_at != nullptr || rank.idle;
  }

  bool stands_still() override {
    return !let_hosts_run_ahead() && !let_hosts_connect() && !expire_a_store_wait(true);
  }

  std::vector<Finding> final_findings() const override {
    return stays_stuck() ? first_stuck_->findings : explain();
  }

  std::vector<History> final_histories() const override {
    return stays_stuck() ? first_stuck_->histories : router_.histories();
  }

  // On NCCL a wait holds a stream, and not the host. Hosts block here all the same, which keeps
  // their histories short of the trouble, until nothing else can go on. Returns whether any may
  // now.
  bool let_hosts_run_ahead() {
    const auto has_wait = [this](auto wanted) {
      return std::ranges::any_of(ranks_, [&](const RankState& rank) {
        return std::ranges::any_of(rank.waits,
                                   [&](const Wait& wait) { return wanted(wait.request.fields()); });
      });
    };
    const bool a_host_awaits_others = has_wait([](const Fields& wait) {
      return wait.text("kind") == "store" || wait.text("kind") == "connect";
    });
    const auto may_pass = [&](const Fields& wait) {
      return wait.flag("holds_a_stream") && (a_host_awaits_others || wait.flag("has_other_queues"));
    };
    if (is_over_ || !has_wait(may_pass)) return false;
    if (!stays_stuck()) first_stuck_ = {explain(), router_.histories()};
    if (++first_stuck_->rounds > kMostRoundsAhead) return false;
    for (RankState& rank : ranks_) {
      rank.waits.remove_if([&](const Wait& wait) {
        const Fields fields = wait.request.fields();
        if (!may_pass(fields)) return false;
        first_stuck_->works.emplace_back(wait.origin.rank, fields.integers("works").front());
        answer(wait.origin, fields, {});
        return true;
      });
    }
    return true;
  }

  // A host stops here at an operation on a result, where a GPU's would queue it and might go on to
  // a connection. So that is not held against those that wait for it. Returns whether any did.
  bool let_hosts_connect() {
    const auto would_go_on = [this](GlobalRank rank) {
      return std::ranges::any_of(ranks_[rank.value].waits, [](const Wait& wait) {
        return wait.request.fields().flag("would_go_on");
      });
    };
    std::size_t freed = 0;
    for (RankState& rank : ranks_) {
      freed += rank.waits.remove_if([&](const Wait& wait) {
        const Fields fields = wait.request.fields();
        const Ranks absent = connections_.absent(fields);
        if (absent.empty() || !std::ranges::all_of(absent, would_go_on)) return false;
        answer(wait.origin, fields, {});
        return true;
      });
    }
    return freed > 0;
  }

  // Running ahead has freed none of the waits that were left behind.
  bool stays_stuck() const {
    return first_stuck_ && std::ranges::all_of(first_stuck_->works, [this](const auto& left) {
             return router_.is_pending(left.first, left.second);
           });
  }

  // When nothing can run, time jumps to the first deadline. Otherwise a wait expires only after
  // nothing has happened for as long as it allows, since simulated ranks are slower than real ones.
  bool expire_a_store_wait(bool stuck) {
    const Wait* first = nullptr;
    for (const RankState& rank : ranks_) {
      for (const Wait& wait : rank.waits) {
        const Seconds allowed(wait.request.fields().real("timeout"));  // zero unless on the store
        const bool overdue =
            Clock::now() - std::max(wait.since, patience_.last_progress()) > allowed;
        if (allowed <= Seconds(0) || !(stuck || overdue)) continue;
        if (first == nullptr || wait.deadline < first->deadline) first = &wait;
      }
    }
    if (first == nullptr) return false;
    RankState& state = ranks_[first->origin.rank.value];
    state.before_expiry = stuck ? explain() : std::vector<Finding>{};
    simulated_seconds_ = std::max(simulated_seconds_, first->deadline);
    answer(first->origin, first->request.fields(), {Json{{"expired", true}}});
    state.waits.remove_if([first](const Wait& wait) { return &wait == first; });
    return true;
  }

  std::optional<Standstill> first_stuck_;
};

}  // namespace

SessionOutcome run_simulated_session(const SessionPlan& plan, const std::stop_token& stop) {
  return SimulatedSession(plan).run(stop);
}

}  // namespace shardcheck::torch
