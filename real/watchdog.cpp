#include "real/watchdog.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/errors.h"
#include "base/wire.h"
#include "core/record/history_codec.h"

namespace shardcheck::real {
namespace {

// After a failure the outcome is known, and the others need only come to their waits.
constexpr Seconds kSettlingTime{1};
constexpr Seconds kAnswerLimit{5};
constexpr Seconds kReleaseLimit{60};

struct RankState {
  History history;
  Activity activity = Activity::kOpening;
  bool answered = false;
  bool stopped = false;
  std::optional<std::string> exit;
};

class Watchdog {
 public:
  Watchdog(WorkerGroup& workers, const LaunchRequest& request)
      : workers_(workers), request_(request), ranks_(request.world_size) {}

  LaunchOutcome run() {
    workers_.tell(1, Topic::kMakeTicket);
    const std::string ticket = workers_.collect(1, Topic::kTicket, kStartLimit).front();
    workers_.tell(world(), Topic::kLaunch, to_wire(world(), ticket, request_.order));
    const bool ended = watch();
    if (const Ranks opening = living(Activity::kOpening); !opening.empty() && !first_lost_) {
      throw CannotRun(fmt::format("{} could not connect to the others within {} s",
                                  name_ranks(opening), kStartLimit.count()));
    }
    const Ranks computing = living(Activity::kComputing);
    stop();
    record_losses();
    outcome_.timed_out = !ended && !has_failure();
    if (outcome_.timed_out && !computing.empty()) {
      throw CannotRun(fmt::format(
          "{} made no call for {} s but waited for none, so this may be no hang; raise --timeout",
          name_ranks(computing), request_.timeout.count()));
    }
    release();
    for (RankState& rank : ranks_) outcome_.histories.push_back(std::move(rank.history));
    return std::move(outcome_);
  }

 private:
  int world() const { return request_.world_size; }

  template <class Predicate>
  Ranks living_where(Predicate holds) const {
    return ranks_where(world(),
                       [&](int rank) { return !ranks_[rank].exit && holds(ranks_[rank]); });
  }
  Ranks living(Activity activity) const {
    return living_where([&](const RankState& rank) { return rank.activity == activity; });
  }

  bool has_failure() const {
    const auto failed = [](const RankState& rank) {
      return rank.history.ending == Ending::kFailed;
    };
    return first_lost_ || !outcome_.network_error.empty() || std::ranges::any_of(ranks_, failed);
  }

  Seconds patience() const {
    if (!living(Activity::kOpening).empty()) return first_lost_ ? kSettlingTime : kStartLimit;
    const bool settled = has_failure() && living(Activity::kComputing).empty();
    return settled ? std::min(kSettlingTime, request_.timeout) : request_.timeout;
  }

  // Returns whether every rank came to its end.
  bool watch() {
    for (auto last_news = Clock::now(); std::ssize(living(Activity::kEnded)) < world();) {
      if (listen()) {
        last_news = Clock::now();
      } else if (Clock::now() - last_news > patience()) {
        return false;
      }
    }
    return true;
  }

  bool listen() {
    const std::vector<Delivery> deliveries = workers_.receive();
    for (const auto& [rank, message] : deliveries) {
      if (rank < world()) handle({rank}, message);
    }
    return !deliveries.empty();
  }

  void handle(GlobalRank rank, const Message& message) {
    RankState& state = ranks_[rank.value];
    if (message.topic == Topic::kProgress) {
      WireReader in(message.body);
      in.get(state.activity);
      apply_history_update(in.rest(), rank, world(), state.history);
    } else if (message.topic == Topic::kReport) {
      request_.on_report(rank, message.body);
    } else if (message.topic == Topic::kNetworkError && outcome_.network_error.empty()) {
      outcome_.network_error = fmt::format("rank {}: {}", rank.value, message.body);
    } else if (message.topic == Topic::kExit) {
      state.exit = message.body;
      if (!first_lost_) first_lost_ = rank.value;
    }
    state.answered |= message.topic == Topic::kAlive;
    state.stopped |= message.topic == Topic::kStopped;
  }

  void stop() {
    workers_.tell(world(), Topic::kStop);
    const auto goes_on = [](const RankState& rank) { return !rank.stopped; };
    for (auto last_news = Clock::now(); !living_where(goes_on).empty();) {
      if (listen()) last_news = Clock::now();
      if (Clock::now() - last_news > kAnswerLimit) return workers_.write_off();
    }
  }

  // Launchers and libraries take the survivors down after a death, and that is not their fault.
  bool died_by_itself(int rank) const {
    const std::optional<std::string>& exit = ranks_[rank].exit;
    return rank == first_lost_ || (exit != kVanished && exit == ranks_[*first_lost_].exit);
  }

  void record_losses() {
    for (int rank = 0; rank < world(); ++rank) {
      RankState& state = ranks_[rank];
      if (state.exit ? !died_by_itself(rank) : state.answered) continue;
      History& history = state.history;
      history.ending = Ending::kFailed;
      history.failure = "its process " + state.exit.value_or("is frozen, and answers nothing");
      if (!history.events.empty()) history.failed_at = history.events.back().label;
      outcome_.lost_a_rank = true;
    }
  }

  // Only now, since a rank that tears its side down can make the others' calls fail or complete.
  void release() {
    if (!workers_.intact()) return;
    const bool all_finished = std::ranges::all_of(ranks_, &History::finished, &RankState::history);
    workers_.tell(world(), Topic::kRelease, to_wire(all_finished));
    try {
      workers_.collect(world(), Topic::kReady, kReleaseLimit);
    } catch (const CannotRun&) {
      workers_.write_off();  // this launch's histories are whole; only the next needs new ranks
    }
  }

  WorkerGroup& workers_;
  const LaunchRequest& request_;
  std::vector<RankState> ranks_;
  std::optional<int> first_lost_;
  LaunchOutcome outcome_;
};

}  // namespace

LaunchOutcome watch_launch(WorkerGroup& workers, const LaunchRequest& request) {
  LaunchOutcome outcome;
  try {
    outcome = Watchdog(workers, request).run();
  } catch (...) {
    workers.write_off();  // its ranks are somewhere in the launch
    throw;
  }
  const bool explained = request.reconcile(outcome.histories) || outcome.lost_a_rank;
  // Or else the error would pass for a deadlock.
  if (!outcome.network_error.empty() && !explained) throw CannotRun(outcome.network_error);
  return outcome;
}

}  // namespace shardcheck::real
