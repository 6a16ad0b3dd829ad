#include "frontends/torch/session.h"

#include <fmt/core.h>

#include <algorithm>
#include <list>
#include <thread>

#include "base/errors.h"
#include "base/lists.h"
#include "frontends/torch/interrupt.h"
#include "frontends/torch/patience.h"
#include "frontends/torch/script_findings.h"
#include "frontends/torch/store.h"

namespace shardcheck::torch {
namespace {

using real::Clock;
using real::Seconds;

constexpr Seconds kTick{0.1};
// Waits that a host may leave behind, as a GPU's queue of launches is finite too.
constexpr int kMostRoundsAhead = 64;
// A real library may buffer a call, or let the host run ahead, so its rank may only be computing.
constexpr Seconds kRealStandstill{5};
constexpr Seconds kRealTick{0.5};
constexpr Seconds kNap{0.02};

class Session {
 public:
  Session(ForkServer& server, const Json& rerun, int timeout_seconds, const Spawner& spawn)
      : server_(server),
        spawn_(spawn),
        is_real_(server.backend() != Backend::kSim),
        timeout_(timeout_seconds),
        standstill_(std::min(kRealStandstill, timeout_)),
        patience_(timeout_seconds),
        channels_(server.launch(rerun)),
        ranks_(channels_.size()),
        router_(static_cast<int>(channels_.size()), incidents_, is_real_) {}

  SessionOutcome run(const std::stop_token& stop) && {
    Clock::time_point last_tick = Clock::now();
    while (!decided_ && !stop.stop_requested()) {
      // While no rank asks, reading in batches leaves them the processor.
      if (is_real_ && Clock::now() - last_question_ > kRealTick) std::this_thread::sleep_for(kNap);
      for (const std::size_t rank : real::await_channels(channels_, kTick)) {
        receive(static_cast<int>(rank));
      }
      settle_departures();
      if (is_time_to_look_around(last_tick)) {
        notice_exits();
        expire_a_store_wait(false);
        last_tick = Clock::now();
      }
      if (decided_) break;
      if (is_over_ && is_stuck() && end_waits()) continue;
      if (is_real_ ? stands_still()
                   : is_stuck() && !let_hosts_run_ahead() && !expire_a_store_wait(true)) {
        if (!is_over_) outcome_.findings = final_findings();
        decided_ = true;
      } else if (InterruptWatch::has_arrived() ||
                 (!(is_real_ && is_stuck()) && patience_.is_over(server_))) {
        outcome_.findings = proven_so_far();
        outcome_.timed_out = decided_ = true;
        for (GlobalRank rank; rank.value < std::ssize(ranks_); ++rank.value) {
          if (!has_stopped(ranks_[rank.value])) outcome_.busy.push_back(rank);
        }
      }
    }
    outcome_.histories = stays_stuck() ? first_stuck_->histories : router_.histories();
    outcome_.calls = router_.calls_matched();
    return std::move(outcome_);
  }

 private:
  // A request that has no answer yet.
  struct Wait {
    Message request;
    Origin origin;
    Clock::time_point since;
    double deadline = 0;  // of a wait on the store, in simulated seconds
  };
  struct RankState {
    std::vector<const Stack*> stacks;  // by the rank's own numbers
    std::list<Wait> waits;
    std::int64_t answers = 0;
    bool idle = false;        // no thread can go on without an answer
    bool is_cut_off = false;  // by an error of its library, which is seldom its own fault
    const Stack* ended_at = nullptr;
    std::vector<Finding> before_expiry;  // the deadlock, should the rank not survive its timeout
  };
  // The run as it was before hosts went past waits that hold only a stream.
  struct Standstill {
    std::vector<Finding> findings;
    std::vector<History> histories;
    std::vector<std::pair<GlobalRank, std::int64_t>> works;  // that they left behind
    int rounds = 0;
  };

  // Real ranks wait for each answer, so the servers are asked only when there is a reason.
  bool is_time_to_look_around(Clock::time_point last) const {
    if (!is_real_) return Clock::now() - last >= kTick;
    const bool has_ended = std::ranges::any_of(channels_, &Channel::ended);
    return Clock::now() - (has_ended ? last : std::max(last, patience_.last_progress())) >=
           kRealTick;
  }

  void receive(int rank) {
    while (channels_[rank]->fill()) continue;
    while (std::optional<real::Message> message = channels_[rank]->take()) {
      if (ranks_[rank].ended_at == nullptr) handle({rank}, decode(std::move(*message)));
      wake_ranks();
    }
  }

  void handle(GlobalRank rank, Message message) {
    RankState& state = ranks_[rank.value];
    const Fields fields = message.fields();
    const std::string kind = fields.text("kind");
    // A report that crossed an answer on its way is out of date.
    state.idle = kind == "idle" && fields.integer("answers") == state.answers;
    if (kind == "idle") return;
    if (kind == "stack") return state.stacks.push_back(&*stacks_.insert(read_stack(fields)).first);
    if (kind == "note") return outcome_.notes.push_back(fields.text("text"));

    const Origin origin{rank, fields.index("step"), fields.index("batch"), fields.index("thread"),
                        stack_of(rank, fields.index("stack"))};
    if (kind == "connect") append(unblocked_, connections_.join(rank, fields));
    if (kind == "group" || kind == "store") let_all_start(rank);
    if (kind == "wait" || kind == "store" || kind == "connect" || kind == "turn") {
      return begin_wait(origin, std::move(message));
    }
    if (kind == "cancel") {
      state.waits.remove_if([&](const Wait& wait) {
        if (wait.request.fields().integer("ticket") != fields.integer("ticket")) return false;
        answer(origin, fields, {});
        return true;
      });
      return;
    }
    if (kind == "post" && is_real_) return watch_call(origin, std::move(message));
    handle_call(origin, kind, message);
    patience_.note_progress();
    const bool also_waits = kind == "post" && fields.integer("ticket") > 0;
    if (also_waits && state.ended_at == nullptr) begin_wait(origin, std::move(message));
  }

  // The rank makes the call once it has the answer. Its waits are the library's, and want none.
  void watch_call(const Origin& origin, Message message) {
    bool is_admitted = true;
    try {
      is_admitted = router_.post(origin, message);
    } catch (const std::invalid_argument& error) {
      return end_rank(origin, error.what());
    }
    patience_.note_progress();
    if (message.fields().integer("ticket") > 0) last_question_ = Clock::now();
    if (!is_admitted) note_failure();
    if (is_admitted && message.fields().flag("departs")) {
      return departures_.push_back({std::move(message), origin, Clock::now()});
    }
    settle_call(origin, std::move(message), is_admitted);
  }

  void settle_call(const Origin& origin, Message call, bool is_admitted) {
    if (is_admitted) answer(origin, call.fields(), {});
    if (is_admitted && !call.fields().flag("is_awaited")) return;
    call.header.erase("ticket");
    begin_wait(origin, std::move(call));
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

  // Rank 0 has shown that it is a rank, and no launcher.
  void let_all_start(GlobalRank rank) {
    if (rank.value > 0 || std::exchange(all_may_start_, true)) return;
    append(unblocked_, Group::world(static_cast<int>(ranks_.size())).members());
  }

  // A rank numbers its stacks from 1.
  const Stack* stack_of(GlobalRank rank, int number) const {
    return number > 0 ? ranks_[rank.value].stacks.at(number - 1) : &no_stack_;
  }

  void handle_call(const Origin& origin, const std::string& kind, Message& message) {
    const Fields fields = message.fields();
    if (kind == "post") {
      try {
        router_.post(origin, message);
      } catch (const std::invalid_argument& error) {
        end_rank(origin, error.what());
      }
    } else if (kind == "group") {
      router_.declare_group(origin, fields);
    } else if (kind == "race") {
      router_.add_race(origin, fields);
    } else if (kind == "stream_race") {
      const int freed_at = fields.index("freed_at");
      incidents_.add_stream_race(origin, *stack_of(origin.rank, fields.index("earlier")),
                                 freed_at > 0 ? stack_of(origin.rank, freed_at) : nullptr, fields);
    } else if (kind == "unused") {
      incidents_.set_unused(origin.rank, fields.texts("parameters"));
    } else if (kind == "spawn") {
      run_spawned_ranks(origin, fields);
    } else if (kind == "limit") {
      give_up(fields.text("text"));
    } else if (kind == "network_error") {
      cut_off(origin.rank, fields.text("text"));
    } else if (kind == "reject") {
      router_.reject(origin, fields);
    } else if (kind == "end") {
      is_over_ |= fields.flag("is_over");
      std::vector<Finding>& deadlock = ranks_[origin.rank.value].before_expiry;
      if (!fields.flag("store_timed_out") || deadlock.empty()) {
        return end_rank(origin, fields.text("failure"));
      }
      if (!std::exchange(decided_, true)) outcome_.findings = std::move(deadlock);
    } else if (kind == "refuse") {
      throw CannotRun(fields.text("text"));
    }
  }

  void cut_off(GlobalRank rank, const std::string& error) {
    ranks_[rank.value].is_cut_off = true;
    if (outcome_.network_error.empty()) {
      outcome_.network_error = fmt::format("rank {}: {}", rank.value, error);
    }
    patience_.note_failure();
  }

  void note_failure() {
    has_failure_ = true;
    patience_.note_failure();
  }

  void give_up(std::string limit) {
    if (std::exchange(decided_, true)) return;
    outcome_.limit = std::move(limit);
    outcome_.findings = proven_so_far();
  }

  // The script starts its own ranks, so the other processes of this launch have no part.
  void run_spawned_ranks(const Origin& origin, const Fields& request) {
    if (!spawn_) return give_up("it starts ranks of its own");
    for (GlobalRank other; other.value < std::ssize(ranks_); ++other.value) {
      if (other != origin.rank) end_rank({.rank = other, .stack = &no_stack_}, "");
    }
    decided_ = !spawn_(request);
    if (!decided_) answer(origin, request, {});
  }

  void begin_wait(const Origin& origin, Message request) {
    Wait wait{std::move(request), origin};
    const Fields fields = wait.request.fields();
    if (!fields.flag("polls")) {
      for (const std::int64_t work : fields.integers("works")) {
        router_.mark_awaited(origin.rank, work);
      }
    }
    if (try_to_answer(wait)) return;
    if (fields.flag("polls")) return answer(origin, fields, {});
    wait.since = Clock::now();
    wait.deadline = simulated_seconds_ + fields.real("timeout");
    RankState& state = ranks_[origin.rank.value];
    state.idle = fields.flag("alone");
    state.waits.push_back(std::move(wait));
  }

  bool try_to_answer(const Wait& wait) {
    const Fields fields = wait.request.fields();
    std::optional<Message> reply;
    const bool blocked = fields.flag("blocks") && store_.missing(fields.texts("keys"));
    if (fields.text("kind") == "store" && !blocked) reply = store_.apply(wait.request);
    if (fields.text("kind") == "turn") {
      if (all_may_start_) reply.emplace();
    } else if (fields.text("kind") == "connect") {
      if (connections_.is_made(fields)) reply.emplace();
    } else {
      for (const std::int64_t work : fields.integers("works")) {
        if (!reply) reply = router_.collect(wait.origin.rank, work);
      }
    }
    if (reply) answer(wait.origin, fields, std::move(*reply));
    return reply.has_value();
  }

  void answer(const Origin& origin, const Fields& request, Message reply) {
    if (request.integer("ticket") == 0) return;
    RankState& state = ranks_[origin.rank.value];
    reply.header["ticket"] = request.integer("ticket");
    send(*channels_[origin.rank.value], reply);
    ++state.answers;
    state.idle = false;
  }

  void wake_ranks() {
    std::set<GlobalRank> woken = router_.take_woken();
    for (const GlobalRank rank : std::exchange(unblocked_, {})) woken.insert(rank);
    if (store_.take_changed()) {
      for (int rank = 0; rank < std::ssize(ranks_); ++rank) woken.insert({rank});
      patience_.note_progress();
    }
    for (const GlobalRank rank : woken) {
      ranks_[rank.value].waits.remove_if([this](const Wait& wait) { return try_to_answer(wait); });
    }
  }

  void end_rank(const Origin& origin, const std::string& failure) {
    router_.end(origin, failure);
    let_all_start(origin.rank);
    ranks_[origin.rank.value].ended_at = origin.stack;
    ranks_[origin.rank.value].waits.clear();
    if (!failure.empty()) note_failure();
    patience_.note_progress();
  }

  // For a process that crashed or called os._exit. Its socket may live on in a child.
  void notice_exits() {
    const Message report = server_.ask("exits");
    std::vector<Fields> exits = report.fields().objects("exits");
    std::ranges::stable_sort(exits, {}, [](const Fields& exit) { return exit.flag("aborted"); });
    for (const Fields& exit : exits) {
      const int rank = exit.index("rank");
      receive(rank);
      if (ranks_[rank].ended_at != nullptr || ranks_[rank].is_cut_off) continue;
      // A library that has lost a peer, or has waited too long for one, aborts its process.
      if (is_real_ && exit.flag("aborted") && (has_failure_ || !ranks_[rank].waits.empty())) {
        cut_off({rank}, exit.text("failure"));
        continue;
      }
      end_rank({.rank = {rank}, .stack = &*stacks_.insert(read_stack(exit)).first},
               exit.text("failure"));
      wake_ranks();
    }
  }

  // Tells the ranks that wait for one that has gone far enough to stop too.
  bool end_waits() {
    bool any = false;
    for (RankState& rank : ranks_) {
      for (const Wait& wait : std::exchange(rank.waits, {})) {
        answer(wait.origin, wait.request.fields(), {Json{{"over", true}}});
        any = true;
      }
    }
    return any;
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
    const bool uses_store =
        has_wait([](const Fields& wait) { return wait.text("kind") == "store"; });
    const auto may_pass = [&](const Fields& wait) {
      return wait.flag("holds_a_stream") && (uses_store || wait.flag("has_other_queues"));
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

  // Running ahead has freed none of the waits that were left behind.
  bool stays_stuck() const {
    return first_stuck_ && std::ranges::all_of(first_stuck_->works, [this](const auto& left) {
             return router_.is_pending(left.first, left.second);
           });
  }

  bool has_stopped(const RankState& rank) const {
    return rank.ended_at != nullptr ||
           (is_real_ ? rank.is_cut_off || !rank.waits.empty() : rank.idle);
  }

  bool is_stuck() const {
    return std::ranges::all_of(ranks_, [this](const RankState& rank) { return has_stopped(rank); });
  }

  bool stands_still() const {
    const auto has_ended = [](const RankState& rank) { return rank.ended_at != nullptr; };
    const Seconds quiet = Clock::now() - patience_.last_progress();
    if (!is_stuck()) return false;
    if (std::ranges::all_of(ranks_, has_ended)) return true;
    if (has_failure_) return quiet >= 2 * kRealTick;
    // Another thread of a waiting rank may only be slow.
    const auto has_company = [](const RankState& rank) {
      return !rank.waits.empty() && rank.waits.back().request.fields().flag("has_company");
    };
    return quiet >= (std::ranges::any_of(ranks_, has_company) ? timeout_ : standstill_);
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

  std::vector<Finding> final_findings() const {
    if (stays_stuck()) return first_stuck_->findings;
    const auto lost_its_network = [](const RankState& rank) {
      return rank.is_cut_off && rank.waits.empty();
    };
    return std::ranges::any_of(ranks_, lost_its_network) ? proven_so_far() : explain();
  }

  // Running ranks may yet make the awaited calls, so a deadlock is not proven. All else is.
  std::vector<Finding> proven_so_far() const {
    return filtered(explain(),
                    [](const Finding& each) { return each.kind != FindingKind::kDeadlock; });
  }

  std::vector<Finding> explain() const {
    std::vector<Whereabouts> places;
    for (const RankState& rank : ranks_) {
      Whereabouts& place = places.emplace_back(Whereabouts{.ended_at = rank.ended_at});
      std::set<int> threads;
      for (const Wait& wait : rank.waits) {
        const Fields fields = wait.request.fields();
        // A real host may have run ahead of its first wait.
        if (!threads.insert(wait.origin.thread).second && is_real_) continue;
        place.waits.push_back({wait.origin.stack, store_.missing(fields.texts("keys"))});
        if (fields.text("kind") != "connect") continue;
        const GlobalRank own = wait.origin.rank;
        const auto is_pending = [&](std::int64_t work) { return router_.is_pending(own, work); };
        place.waits.back().connecting =
            connections_.describe(fields, router_.group(own, fields.integer("group")),
                                  std::ranges::any_of(fields.integers("works"), is_pending));
      }
    }
    return explain_script(router_, incidents_, places);
  }

  ForkServer& server_;
  const Spawner& spawn_;
  bool is_real_;
  Seconds timeout_;
  Seconds standstill_;
  Patience patience_;
  std::vector<Channel*> channels_;
  std::vector<RankState> ranks_;
  Incidents incidents_;
  Router router_;
  Connections connections_;
  Ranks unblocked_;             // and not yet woken
  std::list<Wait> departures_;  // calls of real ranks that are not those that were due
  Clock::time_point last_question_ = Clock::now();
  Store store_;
  std::set<Stack> stacks_;
  const Stack no_stack_;
  double simulated_seconds_ = 0;
  std::optional<Standstill> first_stuck_;
  bool all_may_start_ = false;
  bool decided_ = false;
  bool has_failure_ = false;  // of a rank, or a call that was held back
  bool is_over_ = false;      // an extra launch has taken the steps that are compared
  SessionOutcome outcome_;
};

}  // namespace

SessionOutcome run_session(ForkServer& server, const Json& rerun, int timeout_seconds,
                           const Spawner& spawn, const std::stop_token& stop) {
  return Session(server, rerun, timeout_seconds, spawn).run(stop);
}

}  // namespace shardcheck::torch
