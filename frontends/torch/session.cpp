#include "frontends/torch/session.h"

#include <algorithm>
#include <list>

#include "base/errors.h"
#include "base/lists.h"
#include "frontends/torch/script_findings.h"
#include "frontends/torch/store.h"

namespace shardcheck::torch {
namespace {

using real::Clock;
using real::Seconds;

constexpr Seconds kTick{0.1};
// After a failure the verdict is known, and the others need only time to show where they stop.
constexpr Seconds kAfterFailure{5};

class Session {
 public:
  Session(ForkServer& server, const Json& rerun, int timeout_seconds)
      : server_(server),
        timeout_(timeout_seconds),
        channels_(server.launch(rerun)),
        ranks_(channels_.size()),
        router_(static_cast<int>(channels_.size())) {}

  SessionOutcome run() && {
    Clock::time_point last_tick = Clock::now();
    while (!decided_) {
      for (const std::size_t rank : real::await_channels(channels_, kTick)) {
        receive(static_cast<int>(rank));
      }
      if (Clock::now() - last_tick >= kTick) {
        notice_exits();
        expire_a_store_wait(false);
        last_tick = Clock::now();
      }
      if (decided_) break;
      if (is_over_ && is_stuck() && end_waits()) continue;
      if (is_stuck() && !expire_a_store_wait(true)) {
        if (!is_over_) outcome_.findings = explain();
        decided_ = true;
      } else if (Clock::now() - last_progress_ > timeout_) {
        // Running ranks may yet make the awaited calls, so a deadlock is not proven. All else is.
        outcome_.findings = filtered(
            explain(), [](const Finding& each) { return each.kind != FindingKind::kDeadlock; });
        outcome_.timed_out = decided_ = true;
      }
    }
    outcome_.histories = router_.histories();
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
    bool idle = false;  // no thread can go on without an answer
    const Stack* ended_at = nullptr;
    std::vector<Finding> before_expiry;  // the deadlock, should the rank not survive its timeout
  };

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

    const int stack = fields.index("stack");  // from 1
    const Origin origin{rank, fields.index("step"), fields.index("thread"),
                        stack > 0 ? state.stacks.at(stack - 1) : &no_stack_};
    if (kind == "wait" || kind == "store") return begin_wait(origin, std::move(message));
    if (kind == "cancel") {
      state.waits.remove_if([&](const Wait& wait) {
        if (wait.request.fields().integer("ticket") != fields.integer("ticket")) return false;
        answer(origin, fields, {});
        return true;
      });
      return;
    }
    handle_call(origin, kind, message);
    last_progress_ = Clock::now();
  }

  void handle_call(const Origin& origin, const std::string& kind, const Message& message) {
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
    for (const std::int64_t work : fields.integers("works")) {
      if (!reply) reply = router_.collect(wait.origin.rank, work);
    }
    if (reply) answer(wait.origin, fields, std::move(*reply));
    return reply.has_value();
  }

  void answer(const Origin& origin, const Fields& request, Message reply) {
    RankState& state = ranks_[origin.rank.value];
    reply.header["ticket"] = request.integer("ticket");
    send(*channels_[origin.rank.value], reply);
    ++state.answers;
    state.idle = false;
  }

  void wake_ranks() {
    std::set<GlobalRank> woken = router_.take_woken();
    if (store_.take_changed()) {
      for (int rank = 0; rank < std::ssize(ranks_); ++rank) woken.insert({rank});
      last_progress_ = Clock::now();
    }
    for (const GlobalRank rank : woken) {
      ranks_[rank.value].waits.remove_if([this](const Wait& wait) { return try_to_answer(wait); });
    }
  }

  void end_rank(const Origin& origin, const std::string& failure) {
    router_.end(origin, failure);
    ranks_[origin.rank.value].ended_at = origin.stack;
    ranks_[origin.rank.value].waits.clear();
    if (!failure.empty()) timeout_ = std::min(timeout_, kAfterFailure);
    last_progress_ = Clock::now();
  }

  // For a process that crashed or called os._exit. Its socket may live on in a child.
  void notice_exits() {
    const Message report = server_.ask("exits");
    for (const Fields& exit : report.fields().objects("exits")) {
      const int rank = exit.index("rank");
      receive(rank);
      if (ranks_[rank].ended_at != nullptr) continue;
      end_rank({.rank = {rank}, .stack = &*stacks_.insert(read_stack(exit)).first},
               exit.text("failure"));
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

  bool is_stuck() const {
    return std::ranges::all_of(
        ranks_, [](const RankState& rank) { return rank.idle || rank.ended_at != nullptr; });
  }

  // When nothing can run, time jumps to the first deadline. Otherwise a wait expires only after
  // nothing has happened for as long as it allows, since simulated ranks are slower than real ones.
  bool expire_a_store_wait(bool stuck) {
    const Wait* first = nullptr;
    for (const RankState& rank : ranks_) {
      for (const Wait& wait : rank.waits) {
        const Seconds allowed(wait.request.fields().real("timeout"));  // zero unless on the store
        const bool overdue = Clock::now() - std::max(wait.since, last_progress_) > allowed;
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

  std::vector<Finding> explain() const {
    std::vector<Whereabouts> places;
    for (const RankState& rank : ranks_) {
      Whereabouts& place = places.emplace_back(Whereabouts{.ended_at = rank.ended_at});
      for (const Wait& wait : rank.waits) {
        place.waits.push_back(
            {wait.origin.stack, store_.missing(wait.request.fields().texts("keys"))});
      }
    }
    return explain_script(router_, places);
  }

  ForkServer& server_;
  Seconds timeout_;
  std::vector<Channel*> channels_;
  std::vector<RankState> ranks_;
  Router router_;
  Store store_;
  std::set<Stack> stacks_;
  const Stack no_stack_;
  double simulated_seconds_ = 0;
  Clock::time_point last_progress_ = Clock::now();
  bool decided_ = false;
  bool is_over_ = false;  // an extra launch has taken the steps that are compared
  SessionOutcome outcome_;
};

}  // namespace

SessionOutcome run_session(ForkServer& server, const Json& rerun, int timeout_seconds) {
  return Session(server, rerun, timeout_seconds).run();
}

}  // namespace shardcheck::torch
