#include "check/calls/new_lines.h"

#include <algorithm>

namespace shardcheck::calls {
namespace {

bool share_a_label(const RunRecord& run, const Calls& calls) {
  return classes_by(calls, [&](CallRef call) { return run.key(call); }).size() == 1;
}

template <class Predicate>
bool ran_at_site(const RunRecord& run, CallRef like, Predicate counts) {
  const auto ran = [&](CallRef call) {
    return run.key(call).site == run.key(like).site && !run.is_pending(call) && counts(call);
  };
  return !run.find_calls(run.ranks(), ran).empty();
}

}  // namespace

bool is_from_a_new_line(const RunRecord& run, CallRef call) {
  if (run.is_declared() || run.step(call) < 2 || run.key(call).site == 0) return false;
  return !is_transfer(run.signature(call).op) &&
         !ran_at_site(run, call, [](CallRef) { return true; });
}

std::optional<Blame> blame_for_new_line(const RunRecord& run, const Calls& calls) {
  Calls strays;
  for (const Calls& side : classes_by(calls, [&](CallRef call) { return run.key(call); })) {
    if (is_from_a_new_line(run, side.front())) append(strays, side);
  }
  if (strays.empty() || 2 * strays.size() > calls.size() || !share_a_label(run, strays)) {
    return std::nullopt;
  }
  return Blame{Reason::kNewLine, strays.front(), ranks_of(strays)};
}

std::optional<Blame> blame_for_guard(const RunRecord& run, const std::vector<Match>& matches) {
  const auto is_guarded = [&](CallRef call) { return run.event(call).guarded; };
  Calls guarded = filtered(calls_in(matches), is_guarded);
  if (guarded.empty()) return std::nullopt;
  std::ranges::sort(guarded);
  const auto is_earlier_use = [&](CallRef call) {
    return is_guarded(call) && !contains(guarded, call);
  };
  const Stream& stream = run.stream(guarded.front());
  const bool is_stray = !stream.transfers && stream.members.size() == run.ranks().size() &&
                        2 * guarded.size() <= run.ranks().size() && share_a_label(run, guarded) &&
                        !ran_at_site(run, guarded.front(), is_earlier_use);
  if (!is_stray) return std::nullopt;
  return Blame{Reason::kExtraCall, guarded.front(), ranks_of(guarded)};
}

}  // namespace shardcheck::calls
