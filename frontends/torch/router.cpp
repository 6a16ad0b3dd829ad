#include "frontends/torch/router.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "base/lists.h"

namespace shardcheck::torch {
namespace {

template <NamedEnum Enum>
Enum named(const Fields& fields, const char* key) {
  return parse_name<Enum>(fields.text(key)).value();
}

// Takes the call's input off the front of `payload`. Its output has a size but no memory here.
Call read_call(const Fields& fields, const Group& group, std::string_view& payload) {
  const auto dtype = named<DType>(fields, "dtype");
  Call call{.op = named<Op>(fields, "op"),
            .group = group,
            .input = Tensor::on_host(fields.integer("input"), dtype),
            .output = Tensor(std::make_shared<Storage>(), fields.integer("output"), dtype),
            .reduce_op = named<ReduceOp>(fields, "reduce_op"),
            .peer = {fields.index("peer")},
            .send_counts = fields.integers("send_counts"),
            .recv_counts = fields.integers("recv_counts")};
  if (const std::size_t size = call.input.byte_size(); size > 0) {
    if (size > payload.size()) throw std::length_error("a rank sent less data than it announced");
    std::memcpy(call.input.address(), payload.data(), size);
    payload.remove_prefix(size);
    if (call.op == Op::kAllReduce || has_root(call.op)) call.output = call.input;
  }
  return call;
}

void forget_steps(History& history) {
  for (Event& event : history.events) event.label.step = 0;
  for (Race& race : history.races) race.where.step = 0;
  history.failed_at.step = 0;
}

}  // namespace

Router::Router(int world_size)
    : world_(Group::world(world_size)),
      ranks_(world_size),
      matcher_(world_size, *this),
      group_ids_{world_.id()} {}

void Router::declare_group(const Origin& origin, const Fields& group) {
  const std::string key = group.text("key");
  if (!splits_.contains(key)) {
    const auto as_rank = [](std::int64_t rank) { return GlobalRank{static_cast<int>(rank)}; };
    const Ranks members = transformed(group.integers("members"), as_rank);
    // Groups match by name and members, and a script may make the same one twice.
    std::string name = group.text("name");
    for (int copy = 2; key != "world" && !group_ids_.insert(Group(name, members).id()).second;) {
      name = fmt::format("{}#{}", group.text("name"), copy++);
    }
    splits_.try_emplace(key, name, std::vector<Ranks>{members}, world_.size());
  }
  const GroupSplit& split = splits_.at(key);
  RankCalls& rank = ranks_[origin.rank.value];
  rank.groups.emplace(group.integer("group"), split.groups().front());
  if (!group.flag("by_everyone")) return;
  rank.recorder.add_split(split);
  matcher_.post(record(origin, group.integer("work"), {creation_request(split, world_)}));
}

void Router::post(const Origin& origin, const Message& work) {
  const Fields fields = work.fields();
  const Group& group = ranks_[origin.rank.value].groups.at(fields.integer("group"));
  std::string_view payload = work.payload;
  std::vector<Request> requests;
  for (const Fields& call : fields.objects("calls")) {
    requests.push_back(make_request(read_call(call, group, payload), origin.rank));
    requests.back().batched = fields.flag("batched");
  }
  const bool is_final = fields.objects("overlaps").empty();
  Posted& posted = record(origin, fields.integer("work"), std::move(requests), is_final);
  for (const Fields& overlap : fields.objects("overlaps")) resolve_overlap(overlap, posted);
  if (posted.recorded->is_queued()) matcher_.post(posted);
}

Router::Posted& Router::record(const Origin& origin, std::int64_t work,
                               std::vector<Request> requests, bool inputs_are_final) {
  RankCalls& rank = ranks_[origin.rank.value];
  const auto label = [&origin](std::size_t /*call*/) { return origin.label(); };
  const InFlight& recorded = rank.recorder.start(work, std::move(requests), label, origin.thread);
  Posted& posted =
      rank.in_flight.try_emplace(work, origin.rank, recorded.requests, inputs_are_final)
          .first->second;
  posted.origin = origin;
  posted.recorded = &recorded;
  return posted;
}

// A call may take over the buffer of one that it runs behind, and then sees its result.
void Router::resolve_overlap(const Fields& overlap, Posted& later) {
  const auto& in_flight = ranks_[later.rank().value].in_flight;
  const auto found = in_flight.find(overlap.integer("work"));
  if (found == in_flight.end()) return;
  const Posted& earlier = found->second;
  if (!later.recorded->runs_behind(*earlier.recorded)) return add_race(later.origin, overlap);
  const auto size = [&](auto key) { return static_cast<std::size_t>(overlap.integer(key)); };
  if (size("size") == 0) return;
  later.contributions.at(size("to_call"))
      .read_through(
          {earlier.receipts.at(size("from_call")), size("from"), size("to"), size("size")});
}

void Router::reject(const Origin& origin, const Fields& call) {
  RankCalls& rank = ranks_[origin.rank.value];
  const Signature signature{.peer = {call.index("peer")}, .op = named<Op>(call, "op")};
  rank.recorder.reject(signature, rank.groups.at(call.integer("group")), origin.label());
}

void Router::add_race(const Origin& origin, const Fields& access) {
  RankCalls& rank = ranks_[origin.rank.value];
  const auto found = rank.in_flight.find(access.integer("work"));
  if (found == rank.in_flight.end()) return;
  const Posted& posted = found->second;
  const auto is_known = [&](const RaceStacks& race) {
    return race.rank == origin.rank && race.call == posted.origin.stack;
  };
  if (std::ranges::any_of(races_, is_known)) return;
  races_.push_back({origin.rank, posted.origin.stack, origin.stack});
  const Access kind = access.flag("writes") ? Access::kWrite : Access::kRead;
  rank.recorder.add_race(posted.recorded->first_event, kind, origin.label());
}

void Router::end(const Origin& origin, const std::string& failure) {
  Recorder& recorder = ranks_[origin.rank.value].recorder;
  recorder.end(failure.empty() ? Ending::kReturned : Ending::kFailed, failure, origin.label());
  if (!failure.empty()) return;
  // Work that is never waited for must still match.
  for (const auto& [work, recorded] : recorder.in_flight()) recorder.mark_awaited(recorded);
}

void Router::mark_awaited(GlobalRank rank, std::int64_t work) {
  Recorder& recorder = ranks_[rank.value].recorder;
  for (const std::int64_t each : recorder.with_predecessors(work)) {
    recorder.mark_awaited(recorder.in_flight().at(each));
  }
}

std::optional<Message> Router::collect(GlobalRank rank, std::int64_t work) {
  auto& [recorder, groups, in_flight] = ranks_[rank.value];
  if (in_flight.contains(work) && !in_flight.at(work).done()) return std::nullopt;
  const std::vector<std::int64_t> landed = recorder.with_predecessors(work);
  std::string results;
  for (const std::int64_t each : landed) {
    const Posted& posted = in_flight.at(each);
    for (std::size_t call = 0; call < posted.receipts.size(); ++call) {
      const std::size_t size = posted.requests()[call].target.byte_size();
      if (size == 0) continue;
      results.append(reinterpret_cast<const char*>(posted.receipts[call]->result().data()), size);
    }
    in_flight.erase(each);
    recorder.retire(each);
  }
  return Message{Json{{"landed", landed}}, std::move(results)};
}

void Router::matched(std::span<const Participant> participants) {
  const auto step_of = [](const Participant& participant) {
    return static_cast<const Posted*>(participant.submission)->origin.step;
  };
  for (const Participant& participant : participants) {
    if (step_of(participant) != step_of(participants.front())) steps_agree_ = false;
  }
  calls_matched_ += std::ssize(participants);
  exchange_data(participants);
}

void Router::completed(Submission& submission) {
  ranks_[submission.rank().value].recorder.mark_completed(
      *static_cast<Posted&>(submission).recorded);
  woken_.insert(submission.rank());
}

// A step is a count of optimizer steps, and a later one is evidence against a rank. That is fair
// only if all ranks count, and count alike.
bool Router::steps_can_be_trusted() const {
  std::set<bool> counts;
  std::map<std::pair<std::uint64_t, const Stack*>, int> step_of_open_call;
  for (const RankCalls& rank : ranks_) {
    const History& history = rank.recorder.history();
    counts.insert(history.failed_at.step > 0 ||
                  (!history.events.empty() && history.events.back().label.step > 0));
    for (const auto& [work, posted] : rank.in_flight) {
      const Origin& origin = posted.origin;
      const std::pair call{posted.requests().front().group.id(), origin.stack};
      if (posted.done()) continue;
      if (step_of_open_call.try_emplace(call, origin.step).first->second != origin.step) {
        return false;
      }
    }
  }
  return steps_agree_ && counts.size() == 1;
}

std::vector<History> Router::histories() const {
  auto histories =
      transformed(ranks_, [](const RankCalls& rank) { return rank.recorder.history(); });
  if (!steps_can_be_trusted()) std::ranges::for_each(histories, forget_steps);
  return histories;
}

const Stack* Router::first_pending_stack(GlobalRank rank) const {
  for (const auto& [work, posted] : ranks_[rank.value].in_flight) {
    if (!posted.done()) return posted.origin.stack;
  }
  return nullptr;
}

}  // namespace shardcheck::torch
