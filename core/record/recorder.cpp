#include "core/record/recorder.h"

#include <algorithm>
#include <limits>
#include <set>
#include <stdexcept>

namespace shardcheck {

History Recorder::take_history() {
  history_.events.shrink_to_fit();
  return std::move(history_);
}

InFlight& Recorder::start(std::int64_t work, std::vector<Request> requests,
                          const std::function<Label(std::size_t)>& label_of, int thread) {
  InFlight started{.first_event = static_cast<std::uint32_t>(history_.events.size()),
                   .local = is_local(requests.front())};
  for (std::size_t index = 0; index < requests.size(); ++index) {
    const Request& request = requests[index];
    Event& event = add(request, label_of(index));
    event.thread = static_cast<std::uint8_t>(thread);
    event.joins_previous = index > 0;
    add_lanes(request.signature, request.group, request.batched, started.lanes);
  }
  started.requests = std::move(requests);
  return in_flight_.emplace(work, std::move(started)).first->second;
}

Event& Recorder::add(const Request& request, const Label& label) {
  if (!request.counts.send.empty()) {
    history_.uneven_pieces.emplace(history_.events.size(), request.counts);
  }
  return history_.events.emplace_back(
      Event{.signature = request.signature,
            .label = store(label),
            .group = store(request.group),
            .state = is_local(request) ? EventState::kLocal : EventState::kPending,
            .batched = request.batched});
}

void Recorder::reject(const Signature& signature, const Group& group, const Label& label) {
  add({.signature = signature, .group = group}, label).state = EventState::kRejected;
}

std::vector<std::int64_t> Recorder::with_predecessors(std::int64_t work) const {
  auto at = in_flight_.find(work);
  if (at == in_flight_.end()) return {};
  std::vector<std::int64_t> chain{work};
  if (!at->second.is_queued()) return chain;
  std::vector<Lane> lanes = at->second.lanes;
  std::set<std::int64_t> after(at->second.after.begin(), at->second.after.end());
  while (at != in_flight_.begin()) {
    const auto& [earlier, ahead] = *--at;
    if (!share_a_lane(ahead.lanes, lanes) && !after.contains(earlier)) continue;
    chain.push_back(earlier);
    after.insert(ahead.after.begin(), ahead.after.end());
    for (const Request& request : ahead.requests) {
      add_lanes(request.signature, request.group, request.batched, lanes);
    }
  }
  std::ranges::reverse(chain);
  return chain;
}

void Recorder::mark_awaited(const InFlight& work) {
  for (Event& event : events_of(work)) event.awaited = true;
}

void Recorder::mark_guarded(const InFlight& work) {
  for (Event& event : events_of(work)) event.guarded = true;
}

void Recorder::mark_completed(const InFlight& work) {
  for (Event& event : events_of(work)) {
    if (event.state == EventState::kPending) event.state = EventState::kCompleted;
  }
}

void Recorder::add_note(std::string_view fact) {
  std::vector<std::string>& notes = history_.notes;
  if (std::find(notes.begin(), notes.end(), fact) == notes.end()) notes.emplace_back(fact);
}

void Recorder::add_race(std::uint32_t event, Access access, const std::optional<Label>& where) {
  const auto same_call = [event](const Race& race) { return race.event == event; };
  if (std::any_of(history_.races.rbegin(), history_.races.rend(), same_call)) return;
  history_.races.push_back({event, access, store(where)});
}

void Recorder::end(Ending ending, std::string failure, const std::optional<Label>& where) {
  history_.ending = ending;
  history_.failure = std::move(failure);
  history_.failed_at = store(where);
}

std::span<Event> Recorder::events_of(const InFlight& work) {
  return std::span(history_.events).subspan(work.first_event, work.requests.size());
}

StoredLabel Recorder::store(const std::optional<Label>& label) {
  if (!label) return history_.events.back().label;
  return {label->step, store(label->site), store(label->subject), label->microbatch,
          label->instance};
}

std::uint32_t Recorder::store(std::string_view text) {
  if (text.empty()) return 0;
  std::vector<std::string>& strings = history_.strings;
  const auto place = std::lower_bound(
      sorted_strings_.begin(), sorted_strings_.end(), text,
      [&](std::uint32_t index, std::string_view sought) { return strings[index] < sought; });
  if (place != sorted_strings_.end() && strings[*place] == text) return *place;
  strings.emplace_back(text);
  return *sorted_strings_.insert(place, static_cast<std::uint32_t>(strings.size() - 1));
}

std::uint16_t Recorder::store(const Group& group) {
  std::vector<Group>& groups = history_.groups;
  const auto index = std::find(groups.begin(), groups.end(), group) - groups.begin();
  if (index > std::numeric_limits<std::uint16_t>::max()) {
    throw std::length_error("a rank can use at most 65,536 groups");
  }
  if (index == std::ssize(groups)) groups.push_back(group);
  return static_cast<std::uint16_t>(index);
}

}  // namespace shardcheck
