#include "check/calls/reopen.h"

#include "check/calls/match.h"

namespace shardcheck {
namespace {

// The first position at which a member is absent or disagrees.
std::size_t first_unmatched(const calls::RunRecord& run, const calls::Stream& stream) {
  for (std::size_t position = 0;; ++position) {
    const calls::Calls calls = stream.calls_at(position);
    if (calls.size() < stream.members.size() || calls::arguments_differ(run, calls))
      return position;
  }
}

// Calls that disagreed and still completed have delivered garbage, on which any rank may fail.
void excuse_failures(int from_step, std::vector<History>& histories) {
  for (History& history : histories) {
    if (history.ending != Ending::kFailed || history.failed_at.step < from_step) continue;
    history.ending = Ending::kUnfinished;
    history.failure.clear();
  }
}

}  // namespace

bool reopen_unmatched_calls(std::vector<History>& histories) {
  bool any_disagree = false;
  const calls::RunRecord run(histories);
  for (const calls::Stream& stream : run.streams()) {
    const std::size_t first = first_unmatched(run, stream);
    const calls::Calls present = stream.calls_at(first);
    const bool disagree = !present.empty() && calls::arguments_differ(run, present);
    any_disagree |= disagree;
    for (const calls::CallRef call : present) {
      const bool ran = run.event(call).state == EventState::kCompleted;
      if (disagree && ran) excuse_failures(run.step(call), histories);
    }
    for (std::size_t member = 0; member < stream.members.size(); ++member) {
      for (std::size_t at = first; const auto call = stream.call(member, at); ++at) {
        histories[call->rank.value].events[call->index].state = EventState::kPending;
      }
    }
  }
  return any_disagree;
}

}  // namespace shardcheck
