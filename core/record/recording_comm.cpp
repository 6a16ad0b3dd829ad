#include "core/record/recording_comm.h"

#include <fmt/core.h>

#include <algorithm>
#include <exception>
#include <stdexcept>

namespace shardcheck {

RecordingComm::~RecordingComm() {
  // Tensors may outlive this object, and their claims point to it.
  for (const auto& [id, work] : in_flight_) release_buffers(work);
}

void RecordingComm::create_groups(const GroupSplit& split, const Label& label) {
  if (stopped_) return stop();
  const Signature signature{.count = static_cast<std::int64_t>(split.id()), .op = Op::kCreateGroup};
  writer_.history().splits.push_back(split);
  Event& event = writer_.add(signature, world_, label);
  event.awaited = true;
  if (world_.size() > 1 && !connect(split)) return stop();
  event.state = world_.size() > 1 ? EventState::kCompleted : EventState::kLocal;
  if (const Group* own = split.group_of(rank_)) created_.push_back(own->id());
}

Work RecordingComm::start(std::span<const Call> calls) { return begin(calls, false); }

void RecordingComm::run(std::span<const Call> calls) { wait(begin(calls, true)); }

Work RecordingComm::begin(std::span<const Call> calls, bool blocking) {
  if (stopped_) stop();
  if (stopped_ || calls.empty()) return {};

  InFlight admitted;
  admitted.requests.reserve(calls.size());
  for (const Call& call : calls) {
    admitted.requests.emplace_back(admit(call, calls.size() > 1)).blocking = blocking;
  }
  const std::uint32_t first = writer_.event_count();
  for (std::size_t i = 0; i < calls.size(); ++i) {
    const Request& request = admitted.requests[i];
    record(calls[i], request, i > 0);
    add_lanes(request.signature, request.group, request.batched, admitted.lanes);
  }
  admitted.local = is_local(admitted.requests.front());

  const InFlight& work = in_flight_.emplace(first, std::move(admitted)).first->second;
  // Nothing can touch the buffers of a blocking call, except another call of its batch.
  const bool claim = !blocking || calls.size() > 1;
  for (std::uint32_t i = 0; i < calls.size(); ++i) guard_buffers(work, i, first + i, claim);
  if (!work.local) launch({first}, work.requests);
  return {first};
}

Request RecordingComm::admit(const Call& call, bool in_batch) {
  const Group& group = call.group;
  const auto refuse = [&](const std::string& reason) {
    mark(call.label);
    throw std::invalid_argument(
        fmt::format("{} on group {}: {}", name_of(call.op), group.name(), reason));
  };
  const bool names_a_rank = has_root(call.op) || is_transfer(call.op);
  const bool is_member = group.rank_of(rank_).has_value();
  if (!is_member || (names_a_rank && !group.rank_of(call.peer))) {
    writer_.add(signature_of(call), group, call.label).state = EventState::kRejected;
    refuse(fmt::format("rank {} is not a member", (is_member ? call.peer : rank_).value));
  }
  if (group.size() > 1 && group != world_ &&
      std::find(created_.begin(), created_.end(), group.id()) == created_.end()) {
    refuse("this rank never created the group");
  }
  if (in_batch && !is_transfer(call.op)) refuse("a batch can hold only sends and receives");
  try {
    Request request = make_request(call, rank_);
    request.batched = is_transfer(call.op) && (in_batch || call.batched);
    return request;
  } catch (const std::invalid_argument&) {
    mark(call.label);
    throw;
  }
}

void RecordingComm::record(const Call& call, const Request& request, bool joins_previous) {
  if (!request.counts.send.empty()) {
    writer_.history().uneven_pieces.emplace(writer_.event_count(), request.counts);
  }
  Event& event = writer_.add(request.signature, request.group, call.label);
  event.batched = request.batched;
  event.joins_previous = joins_previous;
  if (is_local(request)) event.state = EventState::kLocal;
}

void RecordingComm::guard_buffers(const InFlight& work, std::size_t index, std::uint32_t event,
                                  bool claim) {
  const Request& request = work.requests[index];
  starting_ = &work;
  request.target.access(Access::kWrite);
  request.source.access(Access::kRead);
  starting_ = nullptr;
  if (!claim) return;
  const auto report = [this, &work, event](Access access) { report_race(work, event, access); };
  request.source.claim(&work, Access::kRead, report);
  request.target.claim(&work, Access::kWrite, report);
}

void RecordingComm::report_race(const InFlight& holder, std::uint32_t event, Access access) {
  if (stopped_) return;
  const bool runs_behind =
      starting_ != nullptr && starting_ != &holder && share_a_lane(starting_->lanes, holder.lanes);
  if (runs_behind) return;
  History& history = writer_.history();
  const auto same_call = [event](const Race& race) { return race.event == event; };
  if (std::any_of(history.races.rbegin(), history.races.rend(), same_call)) return;
  const StoredLabel where = starting_ != nullptr ? history.events.back().label : position();
  history.races.push_back({event, access, where});
}

void RecordingComm::wait(Work work) {
  if (stopped_) return stop();
  if (work.id >= writer_.event_count()) {
    throw std::invalid_argument("wait: this rank never started that work");
  }
  const auto found = in_flight_.find(work.id);
  if (found == in_flight_.end()) return;
  if (found == in_flight_.begin()) {  // the usual case: nothing is ahead of it
    if (!retire(found)) stop();
    return;
  }
  for (Event& event : events_of(*found)) event.awaited = true;
  for (const auto earliest : with_predecessors(found)) {
    if (!retire(earliest)) return stop();
  }
}

auto RecordingComm::with_predecessors(InFlightMap::iterator work)
    -> std::vector<InFlightMap::iterator> {
  std::vector<InFlightMap::iterator> chain{work};
  std::vector<Lane> lanes = work->second.lanes;
  // An empty collective is never queued, so it has nothing to wait behind.
  if (work->second.local && work->second.requests.front().group.size() > 1) return chain;
  while (work != in_flight_.begin()) {
    --work;
    if (!share_a_lane(work->second.lanes, lanes)) continue;
    chain.push_back(work);
    lanes.insert(lanes.end(), work->second.lanes.begin(), work->second.lanes.end());
  }
  std::reverse(chain.begin(), chain.end());
  return chain;
}

std::span<Event> RecordingComm::events_of(const InFlightMap::value_type& work) {
  return std::span(writer_.history().events).subspan(work.first, work.second.requests.size());
}

bool RecordingComm::retire(InFlightMap::iterator work) {
  for (Event& event : events_of(*work)) event.awaited = true;
  if (work->second.local) {
    const Request& request = work->second.requests.front();
    const bool moves = request.source.size() > 0 && request.target.size() > 0 &&
                       request.source.address() != request.target.address();
    if (moves) copy(request.source, request.target);
  } else {
    if (!finish({work->first})) return false;
    for (Event& event : events_of(*work)) event.state = EventState::kCompleted;
  }
  release_buffers(work->second);
  in_flight_.erase(work);
  return true;
}

void RecordingComm::release_buffers(const InFlight& work) {
  for (const Request& request : work.requests) {
    request.source.release(&work);
    request.target.release(&work);
  }
}

void RecordingComm::mark(const Label& label) {
  mark_site_ = label.site;
  mark_subject_ = label.subject;
  mark_ = {label.step, mark_site_, mark_subject_, label.microbatch, label.instance};
}

void RecordingComm::note(std::string_view fact) {
  std::vector<std::string>& notes = writer_.history().notes;
  if (std::find(notes.begin(), notes.end(), fact) == notes.end()) notes.emplace_back(fact);
}

// A rank that never marks its place is taken to be at its latest call.
StoredLabel RecordingComm::position() {
  const std::vector<Event>& events = writer_.history().events;
  const bool marked = mark_.step != 0 || !mark_.site.empty();
  return marked || events.empty() ? writer_.store(mark_) : events.back().label;
}

void RecordingComm::stop() {
  stopped_ = true;
  // A destructor may communicate while the rank unwinds; a second exception would end the process.
  if (std::uncaught_exceptions() == 0) throw RankStopped{};
}

void RecordingComm::fail(std::string message) {
  History& history = writer_.history();
  history.ending = Ending::kFailed;
  history.failure = std::move(message);
  history.failed_at = position();
}

void RecordingComm::execute(const std::function<void(Comm&)>& rank_main) {
  try {
    rank_main(*this);
    if (stopped_) return;
    writer_.history().ending = Ending::kReturned;
    while (!in_flight_.empty()) wait({in_flight_.begin()->first});
  } catch (const RankStopped&) {
    return;  // the pending events say where
  } catch (const std::exception& error) {
    fail(error.what());
  } catch (...) {
    fail("an exception that is not a std::exception");
  }
}

History RecordingComm::take_history() {
  for (const auto& work : in_flight_) {
    if (work.second.local || !has_completed({work.first})) continue;
    for (Event& event : events_of(work)) event.state = EventState::kCompleted;
  }
  stopped_ = true;
  writer_.history().events.shrink_to_fit();
  return std::move(writer_.history());
}

}  // namespace shardcheck
