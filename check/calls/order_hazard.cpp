#include "check/calls/order_hazard.h"

#include <algorithm>

#include "check/calls/partial_patterns.h"
#include "check/calls/resolve.h"
#include "check/calls/step_patterns.h"

namespace shardcheck::calls {
namespace {

// A thread launched `first` and, later, `second`.
using Edge = std::pair<CallRef, CallRef>;

// Replays each thread's collectives as if every one blocked. Threads that are left over are
// behind a cycle.
class Replay {
 public:
  explicit Replay(const RunRecord& run) : run_(run) {
    for (const GlobalRank rank : run.ranks()) {
      std::uint8_t last_thread = 0;
      for (const Event& event : run.history(rank).events)
        last_thread = std::max(last_thread, event.thread);
      first_cursor_.push_back(cursors_.size());
      for (int thread = 0; thread <= last_thread; ++thread) cursors_.push_back({{rank}, thread});
    }
    for (std::size_t cursor = 0; cursor < cursors_.size(); ++cursor) movable_.push_back(cursor);
    while (!movable_.empty()) {
      const std::size_t cursor = movable_.back();
      movable_.pop_back();
      advance(cursor);
    }
  }

  // Empty if there is none.
  std::vector<Edge> cycle() const {
    const auto stuck = std::ranges::find_if(cursors_, [&](const Cursor& cursor) {
      return cursor.at.index < run_.call_count(cursor.at.rank);
    });
    if (stuck == cursors_.end()) return {};
    std::vector<Edge> path;  // backwards in launch order
    std::map<Place, std::size_t> visited;
    CallRef call = stuck->at;
    while (visited.try_emplace(run_.place(call), path.size()).second) {
      path.push_back(edge_into(call));
      call = path.back().first;
    }
    return {path.rbegin(), path.rend() - static_cast<std::ptrdiff_t>(visited.at(run_.place(call)))};
  }

 private:
  struct Cursor {
    CallRef at;
    int thread = 0;
  };

  bool takes_part(const Cursor& cursor) const {
    const Event& event = run_.event(cursor.at);
    return event.thread == cursor.thread && event.state == EventState::kCompleted &&
           !is_transfer(event.signature.op) && run_.place(cursor.at).stream >= 0;
  }

  void advance(std::size_t index) {
    Cursor& cursor = cursors_[index];
    const std::uint32_t end = run_.call_count(cursor.at.rank);
    while (cursor.at.index < end && !takes_part(cursor)) ++cursor.at.index;
    if (cursor.at.index == end) return;
    const Place place = run_.place(cursor.at);
    std::vector<std::size_t>& arrived = meetings_[place];
    arrived.push_back(index);
    if (arrived.size() < run_.stream(cursor.at).members.size()) return;
    for (const std::size_t member : arrived) ++cursors_[member].at.index;
    append(movable_, arrived);
    meetings_.erase(place);
  }

  // A member that has yet to reach the meeting of `call`, with the call that holds it back.
  Edge edge_into(CallRef call) const {
    for (const CallRef member : run_.partners(call)) {
      const Cursor& cursor = cursors_[first_cursor_[member.rank.value] + run_.event(member).thread];
      if (cursor.at.index < member.index) return {cursor.at, member};
    }
    return {call, call};  // a member's history does not say that the call completed
  }

  const RunRecord& run_;
  std::vector<Cursor> cursors_;
  std::vector<std::size_t> first_cursor_;  // by rank
  std::vector<std::size_t> movable_;
  std::map<Place, std::vector<std::size_t>> meetings_;  // the cursors that have arrived
};

// All ranks that launched the edge's two collectives in its order.
std::pair<Calls, Calls> followers_of(const RunRecord& run, const Edge& edge) {
  const Calls seconds = run.partners(edge.second);
  std::pair<Calls, Calls> found;
  for (const CallRef first : run.partners(edge.first)) {
    const auto second = std::lower_bound(seconds.begin(), seconds.end(), first);
    if (second == seconds.end() || second->rank != first.rank) continue;
    if (run.event(*second).thread != run.event(first).thread) continue;
    found.first.push_back(first);
    found.second.push_back(*second);
  }
  return found;
}

// The side that left its own pattern at the cycle, or else the smaller of two.
Ranks blame(const RunRecord& run, const std::vector<Ranks>& sides, const Ranks& all, int step) {
  Ranks breakers = StepPatterns(run).breakers(all, step);
  if (std::ranges::find(sides, breakers) != sides.end()) return breakers;
  if (sides.size() != 2 || sides[0].size() == sides[1].size()) return {};
  return sides[0].size() < sides[1].size() ? sides[0] : sides[1];
}

}  // namespace

std::optional<Finding> find_order_hazard(const RunRecord& run) {
  const std::vector<Edge> cycle = Replay(run).cycle();
  if (cycle.size() < 2) return std::nullopt;

  const CallRef call = cycle.front().first;
  Finding finding = finding_at(run, FindingKind::kOrderHazard, call);
  OrderHazard hazard{.partial = run.is_partial()};
  std::vector<Ranks> sides;
  Ranks all;
  Calls turns;
  for (const Edge& edge : cycle) {
    const auto [firsts, seconds] = followers_of(run, edge);
    append(all, sides.emplace_back(ranks_of(firsts)));
    append(turns, seconds);
    hazard.cycle.push_back({side_of(run, firsts), side_of(run, seconds)});
  }
  all = sorted_set(std::move(all));
  finding.culprits = run.is_partial() ? PartialPatterns(run).breakers(turns, {})
                                      : blame(run, sides, all, run.step(call));
  if (finding.culprits.empty()) finding.suspects = all;
  finding.evidence = std::move(hazard);
  return finding;
}

}  // namespace shardcheck::calls
