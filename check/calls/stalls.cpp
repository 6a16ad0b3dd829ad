#include "check/calls/stalls.h"

#include <algorithm>

#include "check/calls/wait_graph.h"

namespace shardcheck::calls {
namespace {

// The rank's unfinished calls before `end`, if they are all transfers.
std::optional<std::vector<Signature>> open_transfers(const RunRecord& run, CallRef end) {
  std::vector<Signature> open;
  for (CallRef call{end.rank}; call < end; ++call.index) {
    if (!run.is_pending(call)) continue;
    if (!is_transfer(run.signature(call).op)) return std::nullopt;
    open.push_back(run.signature(call));
    open.back().peer = {};
  }
  return open;
}

// With one call, the rank may instead be waiting for a member that died in the middle of it.
bool is_alone_in(const RunRecord& run, CallRef call, const Calls& overtaken, const Ranks& accused) {
  const Stream& stream = run.stream(call);
  const auto is_partner = [&](CallRef other) {
    return other != call && run.place(other).stream == run.place(call).stream;
  };
  const auto is_doubtful = [&](GlobalRank member) {
    return member != call.rank && (contains(accused, member) || !run.is_current(member));
  };
  return std::ranges::none_of(overtaken, is_partner) &&
         std::ranges::none_of(stream.members, is_doubtful);
}

}  // namespace

Ranks stalled_ranks(const RunRecord& run, const std::vector<Match>& open, const Calls& overtaken,
                    const Ranks& idle) {
  const std::vector<Calls> by_rank = classes_by(overtaken, [](CallRef call) { return call.rank; });
  Ranks stalled;
  for (const Calls& calls : by_rank) {
    if (calls.size() > 1) stalled.push_back(calls.front().rank);
  }
  const Ranks accused = united(without(idle, ranks_of(overtaken)), stalled);
  for (const Calls& calls : by_rank) {
    if (calls.size() == 1 && is_alone_in(run, calls.front(), overtaken, accused)) {
      stalled.push_back(calls.front().rank);
    }
  }
  Ranks awaited;
  for (const Match& match : open) {
    append(awaited, match.absent);
    if (match.present.size() > 1) append(awaited, ranks_of(match.present));
  }
  stalled = sorted_set(std::move(stalled));
  return without(stalled, without(stalled, sorted_set(std::move(awaited))));
}

Ranks idle_ranks(const RunRecord& run, const std::vector<Match>& open) {
  Ranks awaited;
  for (const Match& match : open) {
    // A queued receive may be for a send that finished long ago, into a buffer.
    if (match.stream->transfers && run.is_queued(match.present.front())) continue;
    append(awaited, match.absent);
  }
  const Ranks outpaced = outpaced_ranks(run, open);
  return filtered(sorted_set(std::move(awaited)), [&](GlobalRank rank) {
    if (!blocking_call(run, rank)) return true;
    return contains(outpaced, rank) && !run.is_pending({rank, run.call_count(rank) - 1});
  });
}

Ranks outpaced_ranks(const RunRecord& run, const std::vector<Match>& open) {
  Ranks outpaced;
  for (const Match& match : open) {
    if (match.stream->transfers || match.absent.empty()) continue;
    std::set<std::vector<Signature>> passed;
    for (const CallRef call : match.present) {
      if (auto transfers = open_transfers(run, call)) passed.insert(std::move(*transfers));
    }
    for (const GlobalRank rank : match.absent) {
      const auto own = open_transfers(run, {rank, run.call_count(rank)});
      if (!own || own->empty()) continue;
      const auto went_on = passed.lower_bound(*own);
      if (went_on != passed.end() && went_on->size() >= own->size() &&
          std::equal(own->begin(), own->end(), went_on->begin())) {
        outpaced.push_back(rank);
      }
    }
  }
  return sorted_set(std::move(outpaced));
}

Ranks unstarted_ranks(const RunRecord& run, const Match& match) {
  const auto has_started = [&](CallRef call) { return run.event(call).started; };
  if (std::ranges::none_of(match.present, has_started)) return {};  // the devices were not timed
  const auto waits = [&](CallRef call) { return run.is_pending(call) && !has_started(call); };
  return ranks_of(filtered(match.present, waits));
}

}  // namespace shardcheck::calls
