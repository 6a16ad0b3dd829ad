#include "frontends/torch/incidents.h"

#include <algorithm>

namespace shardcheck::torch {
namespace {

constexpr std::size_t kMostFindings = 8;

// Ranks reach one line by different ways, and are still one finding.
Stack line_of(const Stack& stack) { return {.frames = {stack.site, stack.subject}}; }

std::optional<int> known_step(const Origin& origin) {
  return origin.step > 0 ? std::optional(origin.step) : std::nullopt;
}

// Whether it has no gaps, with the last dimension innermost.
bool is_contiguous(const MemoryLayout& layout) {
  std::int64_t stride = 1;
  for (std::size_t at = layout.shape.size(); at-- > 0; stride *= layout.shape[at]) {
    if (layout.strides[at] != stride) return false;
  }
  return true;
}

}  // namespace

MemoryLayout read_layout(const Fields& call) {
  return {call.integers("shape"), call.integers("strides")};
}

void Incidents::examine(std::span<const MatchedCall> calls) {
  for (const MatchedCall& other : calls.subspan(1)) compare_layouts(calls.front(), other);
  if (is_transfer(calls.front().op)) return;
  look_for_slip(calls, &Origin::step);
  look_for_slip(calls, &Origin::batch);
}

// Tensors of different shapes may well be meant to be read anew.
void Incidents::compare_layouts(const MatchedCall& first, const MatchedCall& other) {
  if (first.layout == nullptr || other.layout == nullptr) return;
  if (first.layout->shape != other.layout->shape) return;
  if (first.layout->strides == other.layout->strides) return;
  const auto use_of = [](const MatchedCall& call) {
    return calls::LayoutClash::Use{call.origin->rank, call.op, call.origin->spot(),
                                   call.layout->strides};
  };
  const MatchedCall& odd = is_contiguous(*first.layout) ? other : first;
  const MatchedCall& rest = &odd == &first ? other : first;
  const auto [entry, added] =
      incidents_.try_emplace({line_of(*odd.origin->stack), line_of(*rest.origin->stack)});
  if (!added) return;
  Finding finding{.kind = FindingKind::kMismatch,
                  .step = known_step(*odd.origin),
                  .site = odd.origin->stack->site,
                  .op = std::string(name_of(odd.op)),
                  .evidence = calls::LayoutClash{odd.layout->shape, {use_of(odd), use_of(rest)}}};
  if (is_transfer(odd.op) && is_contiguous(*rest.layout)) {
    finding.culprits = {odd.origin->rank};
  } else {
    finding.suspects = sorted_set(Ranks{odd.origin->rank, rest.origin->rank});
  }
  entry->second = {std::move(finding),
                   {{*rest.origin->stack, {rest.origin->rank}}},
                   {{*odd.origin->stack, {odd.origin->rank}}}};
}

// Ranks in different roles may rightly count differently, so only calls from one line compare.
void Incidents::look_for_slip(std::span<const MatchedCall> calls, int Origin::*count) {
  const Origin& first = *calls.front().origin;
  const auto compares = [&](const MatchedCall& call) {
    return call.origin->stack == first.stack && call.origin->*count > 0;
  };
  const auto differs = [&](const MatchedCall& call) { return call.origin->*count != first.*count; };
  if (slip_ || !std::ranges::any_of(calls, differs) || !std::ranges::all_of(calls, compares))
    return;
  slip_ = {.spot = first.spot(), .counts_batches = count == &Origin::batch};
  std::map<int, Ranks> by_count;
  for (const MatchedCall& call : calls) {
    by_count[call.origin->*count].push_back(call.origin->rank);
    slip_->spot.step = std::min(slip_->spot.step, call.origin->step);
  }
  for (const auto& [reached, ranks] : by_count) slip_->positions.push_back({ranks, reached});
}

void Incidents::add_stream_race(const Origin& later, const Stack& earlier, const Stack* freed_at,
                                const Fields& race) {
  const std::vector<Fields> uses = race.objects("uses");
  const auto use_of = [](const Stack& stack, const Fields& use) {
    return calls::StreamRace::Use{{0, stack.site, stack.subject},
                                  use.text("stream"),
                                  use.text("op"),
                                  use.flag("writes") ? Access::kWrite : Access::kRead};
  };
  calls::StreamRace evidence{use_of(earlier, uses.at(0)), use_of(*later.stack, uses.at(1))};
  if (freed_at != nullptr) evidence.freed_at = {0, freed_at->site, freed_at->subject};
  evidence.on_host = race.flag("on_host");

  // One missing wait makes a race of every later use of the tensor.
  Incident& incident = incidents_[{line_of(earlier), {}}];
  Ranks culprits = incident.finding.culprits;
  if (contains(culprits, later.rank)) return;
  if (culprits.empty() || std::pair{known_step(later), later.rank} <
                              std::pair{incident.finding.step, culprits.front()}) {
    incident.finding = {.kind = FindingKind::kRace,
                        .step = known_step(later),
                        .site = later.stack->site,
                        .op = evidence.earlier.op,
                        .evidence = std::move(evidence)};
  }
  culprits.push_back(later.rank);
  incident.finding.culprits = sorted_set(std::move(culprits));
  incident.order = std::min(incident.order, race.integer("number"));
  incident.earlier[earlier].push_back(later.rank);
  incident.later[*later.stack].push_back(later.rank);
}

std::vector<Finding> Incidents::findings() const {
  std::vector<const Incident*> all;
  all.reserve(incidents_.size());
  for (const auto& [lines, incident] : incidents_) all.push_back(&incident);
  std::ranges::stable_sort(all, {}, [](const Incident* incident) {
    return std::pair{incident->finding.step, incident->order};
  });
  all.resize(std::min(all.size(), kMostFindings));
  return transformed(all, [](const Incident* incident) {
    Finding finding = incident->finding;
    finding.stacks = shared_stacks(incident->earlier, {});
    append(finding.stacks, shared_stacks(incident->later, {}));
    return finding;
  });
}

calls::Circumstances Incidents::circumstances() const {
  std::map<Words, Ranks> by_parameters;
  for (const auto& [rank, parameters] : unused_) {
    if (!parameters.empty()) by_parameters[parameters].push_back(rank);
  }
  calls::Circumstances circumstances{.slip = slip_};
  for (const auto& [parameters, ranks] : by_parameters) {
    circumstances.unused.push_back({ranks, parameters});
  }
  return circumstances;
}

}  // namespace shardcheck::torch
