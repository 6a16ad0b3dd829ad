#include "check/calls/log_replay.h"

#include <algorithm>

namespace shardcheck::calls {
namespace {

class LogReplay {
 public:
  LogReplay(const RunRecord& run, bool transfers_block)
      : run_(run),
        transfers_block_(transfers_block),
        next_(run.ranks().size()),
        posted_(run.ranks().size()),
        movable_(run.ranks()) {}

  std::vector<std::uint32_t> run() && {
    while (!movable_.empty()) {
      const GlobalRank rank = movable_.back();
      movable_.pop_back();
      while (next_[rank.value] < run_.call_count(rank) && advance(rank)) {
      }
    }
    return std::move(next_);
  }

 private:
  // Posts the rank's next call or batch, and returns whether that is now finished.
  bool advance(GlobalRank rank) {
    std::uint32_t& next = next_[rank.value];
    std::uint32_t& posted = posted_[rank.value];
    for (const std::uint32_t end = run_.history(rank).batch_end(next); posted < end; ++posted) {
      post({rank, posted});
    }
    for (CallRef call{rank, next}; call.index < posted; ++call.index) {
      if (!can_finish(call)) return false;
    }
    next = posted;
    return true;
  }

  void post(CallRef call) {
    const Place place = run_.place(call);
    if (place.stream < 0) return;
    const Stream& stream = run_.streams()[place.stream];
    const auto [meeting, added] = awaited_.try_emplace({place.stream, place.position});
    if (added) meeting->second = stream.calls_at(place.position).size();
    if (--meeting->second > 0) return;
    awaited_.erase(meeting);
    append(movable_, stream.members);
  }

  bool can_finish(CallRef call) const {
    if (run_.event(call).state == EventState::kPending) return false;
    if (is_transfer(run_.signature(call).op) && !transfers_block_) return true;
    return !awaited_.contains({run_.place(call).stream, run_.place(call).position});
  }

  const RunRecord& run_;
  bool transfers_block_;
  std::vector<std::uint32_t> next_;    // by rank
  std::vector<std::uint32_t> posted_;  // by rank
  Ranks movable_;
  std::map<std::pair<std::int32_t, std::uint32_t>, std::size_t> awaited_;  // members, by place
};

}  // namespace

std::vector<std::uint32_t> replay_logs(const RunRecord& run, bool transfers_block) {
  return LogReplay(run, transfers_block).run();
}

}  // namespace shardcheck::calls
