#include "check/calls/excerpt.h"

#include <algorithm>

#include "check/calls/diagnosis.h"

namespace shardcheck {
namespace {

using namespace calls;

constexpr std::uint32_t kMostCallsAround = 200;   // of one rank, on each side of the finding
constexpr std::int64_t kLargestKeptCount = 4096;  // a simulated call holds real memory

class Excerpter {
 public:
  Excerpter(std::span<const History> histories, const Finding& finding, Excerpt kind)
      : run_(histories), finding_(finding), kind_(kind) {
    if (finding.kind != FindingKind::kMismatch) return;
    if (const std::optional<Diagnosis> diagnosis = find_partial_cause(run_, {})) {
      for (const CallRef call : calls_in(diagnosis->matches)) mismatched_.insert(call);
    }
  }

  std::vector<History> histories() {
    return transformed(run_.ranks(), [&](GlobalRank rank) { return history_of(rank); });
  }

 private:
  Calls chosen_calls(GlobalRank rank) const {
    const bool with_lead_up = kind_ == Excerpt::kWithLeadUp;
    Calls calls;
    std::uint32_t open = 0;
    for (CallRef call{rank}; call.index < run_.call_count(rank); ++call.index) {
      if (run_.place(call).stream < 0) continue;
      if (mismatched_.contains(call)) {
        calls.push_back(call);
        break;
      }
      if (run_.is_pending(call)) {
        if (mismatched_.empty() && ++open <= kMostCallsAround) calls.push_back(call);
      } else if (with_lead_up && run_.call_count(rank) <= kMostCallsAround) {
        if (run_.partners(call).size() == run_.stream(call).members.size()) calls.push_back(call);
      }
    }
    return calls;
  }

  // Large counts shrink, but those that differ stay different.
  std::int64_t stand_in(std::int64_t count) {
    if (count <= kLargestKeptCount) return count;
    return small_counts_.try_emplace(count, kLargestKeptCount + 1 + small_counts_.size())
        .first->second;
  }

  Event event_of(CallRef call) {
    Event event = run_.event(call);
    Signature& made = event.signature;
    const Group& group = run_.group(call);
    if (has_root(made.op) && !group.rank_of(made.peer)) made.peer = group.member({0});
    const std::int64_t pieces = made.op == Op::kAllToAll ? group.size() : 1;
    if (made.op != Op::kBarrier) {
      made.count = pieces * std::max<std::int64_t>(stand_in(made.count / pieces), 1);
    }
    event.label.subject = 0;
    event.thread = 0;
    // So that the rerun blocks in it.
    event.state = EventState::kCompleted;
    if (kind_ == Excerpt::kMarked)
      event.label.step = contains(finding_.culprits, call.rank) ? 2 : 1;
    return event;
  }

  History history_of(GlobalRank rank) {
    const History& whole = run_.history(rank);
    History part{.strings = whole.strings, .groups = whole.groups};
    const bool fails =
        finding_.kind == FindingKind::kRankFailed && contains(finding_.culprits, rank);
    std::optional<CallRef> previous;
    for (const CallRef call : chosen_calls(rank)) {
      const bool waits = run_.is_pending(call);
      if (waits && (fails || (run_.is_queued(call) && !mismatched_.contains(call)))) continue;
      Event& event = part.events.emplace_back(event_of(call));
      event.joins_previous &= previous && previous->index + 1 == call.index;
      previous = call;
    }
    if (fails) {
      part.ending = Ending::kFailed;
      part.failure = "stalled here";
    }
    return part;
  }

  RunRecord run_;
  const Finding& finding_;
  Excerpt kind_;
  std::set<CallRef> mismatched_;
  std::map<std::int64_t, std::int64_t> small_counts_;
};

}  // namespace

std::vector<History> excerpt_of(std::span<const History> histories, const Finding& finding,
                                Excerpt kind) {
  return Excerpter(histories, finding, kind).histories();
}

}  // namespace shardcheck
