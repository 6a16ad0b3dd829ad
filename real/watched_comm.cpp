#include "real/watched_comm.h"

#include <algorithm>

#include "base/wire.h"

namespace shardcheck::real {

void poll_until(const std::function<bool()>& done) {
  constexpr Seconds kShortestPause{20e-6};
  constexpr Seconds kLongestPause{10e-3};
  for (const auto start = Clock::now(); !done();) {
    const Seconds waited = Clock::now() - start;
    std::this_thread::sleep_for(std::clamp(waited / 8, kShortestPause, kLongestPause));
  }
}

void WatchedComm::perform(const std::function<void(Comm&)>& rank_main) {
  publish(Activity::kComputing, history());
  execute(rank_main);
  publish(Activity::kEnded, history());
  // Calls that a failed rank had started can still match.
  poll_until([this] {
    if (link_.told_to_stop()) return true;
    unless_broken([this] {
      advance();
      return true;
    });
    return false;
  });
  History last = take_history();
  // Nothing was recorded after the call that never started, and the rank was waiting for it.
  for (std::size_t i = unsubmitted_.value_or(last.events.size()); i < last.events.size(); ++i) {
    last.events[i].awaited = true;
  }
  publish(Activity::kEnded, last);
  link_.send(Topic::kStopped);
}

bool WatchedComm::block_until(const std::function<bool()>& done) {
  if (done()) return true;
  publish(Activity::kWaiting, history());
  bool happened = false;
  poll_until([&] { return link_.told_to_stop() || (happened = done()); });
  if (happened) publish(Activity::kComputing, history());
  return happened;
}

bool WatchedComm::connect(const GroupSplit& split) {
  publish(Activity::kComputing, history());
  return unless_broken([&] { return create(split); });
}

void WatchedComm::launch(Work work, std::span<const Request> requests) {
  publish(Activity::kComputing, history());
  if (unless_broken([&] { return submit(work, requests); })) return;
  if (!unsubmitted_) unsubmitted_ = work.id;
  if (std::uncaught_exceptions() == 0) throw RankStopped{};
}

bool WatchedComm::finish(Work work) {
  return unless_broken([&] {
    return block_until([&] {
      advance();
      return !is_running(work);
    });
  });
}

bool WatchedComm::has_completed(Work work) {
  return (!unsubmitted_ || work.id < *unsubmitted_) && !is_running(work);
}

// After an error the library is left alone, and the rank is stuck in its call.
bool WatchedComm::unless_broken(const std::function<bool()>& step) {
  if (broken_ || link_.told_to_stop()) return false;
  try {
    return step();
  } catch (const NetworkError& error) {
    broken_ = true;
    link_.send(Topic::kNetworkError, error.what());
    return block_until([] { return false; });
  }
}

void WatchedComm::publish(Activity activity, const History& state) {
  link_.send(Topic::kProgress, to_wire(activity) + encoder_.update(state));
}

}  // namespace shardcheck::real
