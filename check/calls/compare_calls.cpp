#include "check/calls/compare_calls.h"

#include <algorithm>
#include <tuple>

#include "check/calls/resolve.h"

namespace shardcheck {
namespace {

auto identity_of(const History& history, std::uint32_t index) {
  const Event& event = history.events[index];
  const StoredLabel& label = event.label;
  const auto uneven = history.uneven_pieces.find(index);
  const PieceCounts pieces = uneven != history.uneven_pieces.end() ? uneven->second : PieceCounts{};
  return std::tuple{event.signature,
                    history.groups[event.group].id(),
                    label.step,
                    std::string_view(history.strings[label.site]),
                    std::string_view(history.strings[label.subject]),
                    label.microbatch,
                    label.instance,
                    bool{event.batched},
                    bool{event.joins_previous},
                    pieces.send,
                    pieces.recv};
}

// The index of the first call that differs.
std::optional<std::uint32_t> first_difference(const History& one, const History& other) {
  const std::size_t shared = std::min(one.events.size(), other.events.size());
  for (std::uint32_t index = 0; index < shared; ++index) {
    if (identity_of(one, index) != identity_of(other, index)) return index;
  }
  if (one.events.size() == other.events.size()) return std::nullopt;
  const History& shorter = one.events.size() == shared ? one : other;
  return shorter.ending == Ending::kReturned ? std::optional<std::uint32_t>(shared) : std::nullopt;
}

std::optional<calls::Side> call_at(const History& history, GlobalRank rank, std::uint32_t index) {
  if (index >= history.events.size()) return std::nullopt;
  const Event& event = history.events[index];
  return calls::Side{
      {rank}, event.signature, history.groups[event.group], calls::spot_of(history, event.label)};
}

}  // namespace

CallComparison compare_calls(const CallRecord& expected, const CallRecord& actual) {
  CallComparison comparison;
  const std::size_t launches = std::min(expected.launches.size(), actual.launches.size());
  for (std::size_t launch = 0; launch < launches; ++launch) {
    for (int rank = 0; rank < std::ssize(expected.launches[launch]); ++rank) {
      const History& one = expected.launches[launch][rank];
      const History& other = actual.launches[launch].at(rank);
      if (const std::optional<std::uint32_t> index = first_difference(one, other)) {
        const calls::BackendDifference difference{
            {rank},
            *index,
            {expected.backend, actual.backend},
            {call_at(one, {rank}, *index), call_at(other, {rank}, *index)}};
        comparison.difference = {.kind = FindingKind::kMismatch,
                                 .pass = "logic",
                                 .suspects = {{rank}},
                                 .evidence = difference};
        return comparison;
      }
      comparison.same += std::min(std::ssize(one.events), std::ssize(other.events));
    }
  }
  return comparison;
}

}  // namespace shardcheck
