#include "check/calls/compare_calls.h"

#include <fmt/core.h>

#include <algorithm>
#include <tuple>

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
  const History& shorter = one.events.size() == shared ? one : other;
  if (one.events.size() == other.events.size() || shorter.ending != Ending::kReturned) {
    return std::nullopt;
  }
  return shared;
}

std::string describe_call(const History& history, std::uint32_t index) {
  if (index >= history.events.size()) return "none: it had returned";
  const Event& event = history.events[index];
  const std::string& site = history.strings[event.label.site];
  return fmt::format("{}({} x {}) on {}{}{}", name_of(event.signature.op), event.signature.count,
                     name_of(event.signature.dtype), history.groups[event.group].name(),
                     site.empty() ? "" : " at ", site);
}

Finding word_difference(int rank, std::uint32_t index, const Detail& expected,
                        const Detail& actual) {
  const std::string what = fmt::format("call {} of rank {} differs between {} and {}", index + 1,
                                       rank, expected.label, actual.label);
  return {.kind = FindingKind::kMismatch,
          .pass = "logic",
          .suspects = {{rank}},
          .message = fmt::format("{}: {}, against {}", what, expected.text, actual.text),
          .details = {expected, actual, {"cause", what}}};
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
        comparison.difference =
            word_difference(rank, *index, {expected.backend, describe_call(one, *index)},
                            {actual.backend, describe_call(other, *index)});
        return comparison;
      }
      comparison.same += std::min(std::ssize(one.events), std::ssize(other.events));
    }
  }
  return comparison;
}

}  // namespace shardcheck
