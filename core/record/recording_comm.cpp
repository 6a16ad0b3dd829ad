#include "core/record/recording_comm.h"

#include <fmt/core.h>

#include <algorithm>
#include <exception>
#include <stdexcept>

namespace shardcheck {

RecordingComm::~RecordingComm() {
  // Tensors may outlive this object, and their claims point to it.
  for (const auto& [id, work] : recorder_.in_flight()) release_buffers(work);
}

void RecordingComm::create_groups(const GroupSplit& split, const Label& label) {
  if (stopped_) return stop();
  recorder_.add_split(split);
  Event& event = recorder_.add(creation_request(split, world_), label);
  event.awaited = true;
  if (world_.size() > 1) {
    if (!connect(split)) return stop();
    event.state = EventState::kCompleted;
  }
  if (const Group* own = split.group_of(rank_)) created_.push_back(own->id());
}

Work RecordingComm::begin(std::span<const Call> calls, bool blocking) {
  if (stopped_) stop();
  if (stopped_ || calls.empty()) return {};

  std::vector<Request> requests;
  requests.reserve(calls.size());
  for (const Call& call : calls) {
    requests.emplace_back(admit(call, calls.size() > 1)).blocking = blocking;
  }
  const Work work{std::ssize(history().events)};
  const InFlight& started = recorder_.start(work.id, std::move(requests),
                                            [&calls](std::size_t i) { return calls[i].label; });
  // Nothing can touch the buffers of a blocking call, except another call of its batch.
  const bool claim = !blocking || calls.size() > 1;
  for (std::uint32_t i = 0; i < calls.size(); ++i) guard_buffers(started, i, claim);
  if (!started.local) launch(work, started.requests);
  return work;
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
    recorder_.reject(signature_of(call), group, call.label);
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

void RecordingComm::guard_buffers(const InFlight& work, std::uint32_t index, bool claim) {
  const Request& request = work.requests[index];
  starting_ = &work;
  request.target.access(Access::kWrite);
  request.source.access(Access::kRead);
  starting_ = nullptr;
  if (!claim) return;
  const std::uint32_t event = work.first_event + index;
  const auto report = [this, &work, event](Access access) { report_race(work, event, access); };
  request.source.claim(&work, Access::kRead, report);
  request.target.claim(&work, Access::kWrite, report);
}

void RecordingComm::report_race(const InFlight& holder, std::uint32_t event, Access access) {
  if (stopped_ || (starting_ != nullptr && starting_->runs_behind(holder))) return;
  recorder_.add_race(event, access, starting_ != nullptr ? std::nullopt : position());
}

void RecordingComm::wait(Work work) {
  if (stopped_) return stop();
  if (work.id >= std::ssize(history().events)) {
    throw std::invalid_argument("wait: this rank never started that work");
  }
  const auto found = recorder_.in_flight().find(work.id);
  if (found == recorder_.in_flight().end()) return;
  if (found == recorder_.in_flight().begin()) {  // the usual case: nothing is ahead of it
    if (!retire(work)) stop();
    return;
  }
  recorder_.mark_awaited(found->second);
  for (const std::int64_t earliest : recorder_.with_predecessors(work.id)) {
    if (!retire({earliest})) return stop();
  }
}

bool RecordingComm::retire(Work work) {
  const InFlight& started = recorder_.in_flight().at(work.id);
  recorder_.mark_awaited(started);
  if (started.local) {
    const Request& request = started.requests.front();
    const bool moves = request.source.size() > 0 && request.target.size() > 0 &&
                       request.source.address() != request.target.address();
    if (moves) copy(request.source, request.target);
  } else if (!finish(work)) {
    return false;
  }
  recorder_.mark_completed(started);
  release_buffers(started);
  recorder_.retire(work.id);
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

// A rank that never marks its place is taken to be at its latest call.
std::optional<Label> RecordingComm::position() const {
  const bool marked = mark_.step != 0 || !mark_.site.empty();
  return marked || history().events.empty() ? std::optional(mark_) : std::nullopt;
}

void RecordingComm::stop() {
  stopped_ = true;
  // A destructor may communicate while the rank unwinds; a second exception would end the process.
  if (std::uncaught_exceptions() == 0) throw RankStopped{};
}

void RecordingComm::execute(const std::function<void(Comm&)>& rank_main) {
  try {
    rank_main(*this);
    if (stopped_) return;
    recorder_.end(Ending::kReturned, "", Label{});
    while (!recorder_.in_flight().empty()) wait({recorder_.in_flight().begin()->first});
  } catch (const RankStopped&) {
    return;  // the pending events say where
  } catch (const std::exception& error) {
    recorder_.end(Ending::kFailed, error.what(), position());
  } catch (...) {
    recorder_.end(Ending::kFailed, "an exception that is not a std::exception", position());
  }
}

History RecordingComm::take_history() {
  for (const auto& [id, work] : recorder_.in_flight()) {
    if (!work.local && has_completed({id})) recorder_.mark_completed(work);
  }
  stopped_ = true;
  return recorder_.take_history();
}

}  // namespace shardcheck
