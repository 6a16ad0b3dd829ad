#include "check/calls/timeline.h"

#include <fmt/core.h>

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "check/calls/run_record.h"

namespace shardcheck {
namespace {

using calls::CallRef;
using calls::RunRecord;

constexpr std::size_t kCallsShown = 40;
constexpr std::size_t kCallsThatTellRanksApart = 8;

class Clock {
 public:
  struct Span {
    int start = -1;
    int end = -1;
  };

  explicit Clock(const RunRecord& run) : run_(run), next_(run.ranks().size()) {
    for (const GlobalRank rank : run.ranks()) spans_.emplace_back(run.call_count(rank));
    for (bool unfinished = true; unfinished;) {
      bool moved = false;
      for (const GlobalRank rank : run.ranks()) moved |= advance(rank, false);
      if (moved) continue;
      // Asynchronous calls can complete in an order that no blocking run could.
      unfinished =
          std::ranges::any_of(run.ranks(), [this](GlobalRank rank) { return advance(rank, true); });
    }
  }

  Span span(CallRef call) const { return spans_[call.rank.value][call.index]; }

 private:
  struct Meeting {
    std::size_t arrived = 0;
    int last_start = 0;
  };

  Meeting* meeting_of(CallRef call) {
    const calls::Place place = run_.place(call);
    if (place.stream < 0 || run_.event(call).state != EventState::kCompleted) return nullptr;
    return &meetings_[std::uint64_t{static_cast<std::uint32_t>(place.stream)} << 32U |
                      place.position];
  }

  // Ends the rank's next call or batch if all partners have started it, or else if `forced`.
  bool step(GlobalRank rank, bool forced) {
    std::vector<Span>& spans = spans_[rank.value];
    const std::uint32_t first = next_[rank.value];
    if (first == spans.size()) return false;
    const std::uint32_t last = run_.history(rank).batch_end(first);
    const int start = first == 0 ? 0 : spans[first - 1].end;
    int end = start;
    bool ready = true;
    for (CallRef call{rank, first}; call.index < last; ++call.index) {
      const bool arrives = std::exchange(spans[call.index].start, start) < 0;
      if (run_.event(call).state != EventState::kLocal) end = std::max(end, start + 1);
      Meeting* meeting = meeting_of(call);
      if (meeting == nullptr) continue;
      if (arrives) *meeting = {meeting->arrived + 1, std::max(meeting->last_start, start)};
      ready &= meeting->arrived >= run_.stream(call).members.size();
      end = std::max(end, meeting->last_start + 1);
    }
    if (!ready && !forced) return false;
    for (std::uint32_t index = first; index < last; ++index) spans[index].end = end;
    next_[rank.value] = last;
    return true;
  }

  bool advance(GlobalRank rank, bool forced) {
    bool moved = forced && step(rank, true);
    while (step(rank, false)) moved = true;
    return moved;
  }

  const RunRecord& run_;
  std::vector<std::vector<Span>> spans_;
  std::vector<std::uint32_t> next_;
  std::unordered_map<std::uint64_t, Meeting> meetings_;
};

// The last `most` calls that involved other ranks, oldest first.
calls::Calls last_calls(const RunRecord& run, GlobalRank rank, std::size_t most) {
  calls::Calls calls;
  for (CallRef call{rank, run.call_count(rank)}; call.index-- > 0 && calls.size() < most;) {
    if (run.event(call).state != EventState::kLocal) calls.push_back(call);
  }
  std::ranges::reverse(calls);
  return calls;
}

bool is_stuck(const Event& event) {
  return event.state == EventState::kPending || event.state == EventState::kRejected;
}

TimelineLane make_lane(const RunRecord& run, const Clock& clock, Ranks ranks, std::size_t most) {
  const GlobalRank first = ranks.front();
  const History& history = run.history(first);
  TimelineLane lane{std::move(ranks),
                    {},
                    history.ending == Ending::kFailed ? "failed"
                    : history.partial                 ? "record ends"
                    : history.finished()              ? "returned"
                                                      : "stuck"};
  for (const CallRef call : last_calls(run, first, most)) {
    const Signature& made = run.signature(call);
    const bool sized = made.op != Op::kBarrier && made.op != Op::kCreateGroup;
    const auto [start, end] = clock.span(call);
    lane.calls.push_back({start, end, run.step(call), is_stuck(run.event(call)),
                          std::string(name_of(made.op)), run.site(call), run.group(call).name(),
                          sized ? fmt::format("{} x {}", made.count, name_of(made.dtype)) : ""});
  }
  return lane;
}

// A rank waits for the partners of its first stuck call that have not made the same call.
std::vector<LaneWait> find_waits(const RunRecord& run, const std::vector<TimelineLane>& lanes) {
  std::vector<int> lane_of(run.ranks().size());
  for (int lane = 0; lane < std::ssize(lanes); ++lane) {
    for (const GlobalRank rank : lanes[lane].ranks) lane_of[rank.value] = lane;
  }
  std::vector<LaneWait> waits;
  for (int lane = 0; lane < std::ssize(lanes); ++lane) {
    std::set<int> awaited;
    for (const CallRef call : last_calls(run, lanes[lane].ranks.front(), SIZE_MAX)) {
      const calls::Place place = run.place(call);
      if (!run.is_pending(call) || place.stream < 0) continue;
      const calls::Stream& stream = run.stream(call);
      for (std::size_t member = 0; member < stream.members.size(); ++member) {
        const auto other = stream.call(member, place.position);
        if (other && shared_part(run.signature(*other)) == shared_part(run.signature(call)))
          continue;
        const int on_lane = lane_of[stream.members[member].value];
        if (!awaited.insert(on_lane).second) continue;
        waits.push_back(
            {lane, on_lane,
             fmt::format("{} on {}", name_of(run.signature(call).op), run.group(call).name())});
      }
      if (!awaited.empty()) break;
    }
  }
  return waits;
}

Timeline fold_like_ranks(const RunRecord& run, const Clock& clock, const Ranks& culprits) {
  const auto classes = classes_by(run.ranks(), [&](GlobalRank rank) {
    std::string likeness =
        fmt::format("{} {}", contains(culprits, rank), static_cast<int>(run.history(rank).ending));
    for (const CallRef call : last_calls(run, rank, kCallsThatTellRanksApart)) {
      const StoredLabel key = run.key(call);
      likeness += fmt::format("|{} {} {} {} {} {} {}", name_of(run.signature(call).op), key.step,
                              key.site, key.microbatch, key.instance, run.group(call).name(),
                              is_stuck(run.event(call)));
    }
    return likeness;
  });
  const auto lane_of = [&](const Ranks& ranks) {
    return make_lane(run, clock, ranks, kCallsShown);
  };
  Timeline timeline{transformed(classes, lane_of)};
  timeline.waits = find_waits(run, timeline.lanes);
  return timeline;
}

}  // namespace

void draw_calls(std::span<const History> histories, const Drawings& wanted, Result& result) {
  if (!wanted.timeline && !wanted.trace) return;
  const RunRecord run(histories);
  const Clock clock(run);
  if (wanted.timeline) {
    result.timeline = fold_like_ranks(
        run, clock, result.findings.empty() ? Ranks{} : result.findings.front().culprits);
  }
  if (!wanted.trace) return;
  const auto lane_of = [&](GlobalRank rank) { return make_lane(run, clock, {rank}, SIZE_MAX); };
  result.trace = {transformed(run.ranks(), lane_of)};
}

}  // namespace shardcheck
