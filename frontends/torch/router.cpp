#include "frontends/torch/router.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/lists.h"

namespace shardcheck::torch {
namespace {

constexpr std::size_t kWorthLending = 1U << 20U;  // bytes

template <NamedEnum Enum>
Enum named(const Fields& fields, const char* key) {
  return parse_name<Enum>(fields.text(key)).value();
}

Tensor without_memory(std::int64_t size, DType dtype) {
  return {std::make_shared<Storage>(), size, dtype};
}

// Its input is in `input`.
Call read_call(const Fields& fields, const Group& group, const std::shared_ptr<Storage>& input) {
  const auto dtype = named<DType>(fields, "dtype");
  Call call{.op = named<Op>(fields, "op"),
            .group = group,
            .input = Tensor(input, fields.integer("input"), dtype),
            .output = without_memory(fields.integer("output"), dtype),
            .reduce_op = named<ReduceOp>(fields, "reduce_op"),
            .peer = {fields.index("peer")},
            .send_counts = fields.integers("send_counts"),
            .recv_counts = fields.integers("recv_counts")};
  const bool is_in_place = call.op == Op::kAllReduce || has_root(call.op);
  if (is_in_place && call.input.size() > 0) call.output = call.input;
  return call;
}

// Takes the call's input off the front of `payload`, where it stays.
Request with_data(const Fields& fields, const Group& group, GlobalRank rank,
                  std::span<char>& payload) {
  const auto input = std::make_shared<Storage>();
  input->bytes = reinterpret_cast<std::byte*>(payload.data());
  const Call call = read_call(fields, group, input);
  const std::size_t size = call.input.byte_size();
  if (size > payload.size()) throw std::length_error("a rank sent less data than it announced");
  payload = payload.subspan(size);
  return make_request(call, rank);
}

Request without_data(const Fields& fields, const Group& group, GlobalRank rank) {
  Request request = make_request(read_call(fields, group, std::make_shared<Storage>()), rank);
  request.source = request.target = {};
  return request;
}

void forget_steps(History& history) {
  for (Event& event : history.events) event.label.step = 0;
  for (Race& race : history.races) race.where.step = 0;
  history.failed_at.step = 0;
}

}  // namespace

Router::Router(int world_size, Incidents& incidents, bool ranks_are_real)
    : incidents_(incidents),
      world_(Group::world(world_size)),
      ranks_(world_size),
      matcher_(world_size, *this),
      group_ids_{world_.id()} {
  if (ranks_are_real) gate_.emplace();
}

void Router::declare_group(const Origin& origin, const Fields& group) {
  RankCalls& rank = ranks_[origin.rank.value];
  if (const std::string purpose = group.text("purpose"); !purpose.empty()) {
    const Group& first = rank.groups.at(group.integer("twin_of"));
    rank.groups.emplace(group.integer("group"), first.twin(purpose));
    return;
  }
  const std::string key = group.text("key");
  if (!splits_.contains(key)) {
    const Ranks members = group.ranks("members");
    // Groups match by name and members, and a script may make the same one twice.
    std::string name = group.text("name");
    for (int copy = 2; key != "world" && !group_ids_.insert(Group(name, members).id()).second;) {
      name = fmt::format("{}#{}", group.text("name"), copy++);
    }
    splits_.try_emplace(key, name, std::vector<Ranks>{members}, world_.size());
  }
  const GroupSplit& split = splits_.at(key);
  rank.groups.emplace(group.integer("group"), split.groups().front());
  if (!group.flag("by_everyone")) return;
  rank.recorder.add_split(split);
  matcher_.post(record(origin, group.integer("work"), {creation_request(split, world_)}));
}

bool Router::post(const Origin& origin, Message& work) {
  const Fields fields = work.fields();
  RankCalls& rank = ranks_[origin.rank.value];
  const Group& group = rank.groups.at(fields.integer("group"));
  std::span<char> payload = work.payload;
  std::vector<Request> requests;
  for (const Fields& call : fields.objects("calls")) {
    requests.push_back(gate_ ? without_data(call, group, origin.rank)
                             : with_data(call, group, origin.rank, payload));
    requests.back().batched = fields.flag("batched");
  }
  // A large reduction reads its input where it arrived. Other calls take copies.
  const bool lends = work.payload.size() > kWorthLending && requests.size() == 1 &&
                     reduces(requests.front().signature.op) && fields.objects("overlaps").empty();
  Posted& posted =
      record(origin, fields.integer("work"), std::move(requests), fields.integers("after"), lends);
  if (lends) posted.lent.swap(work.payload);
  std::string().swap(work.payload);
  posted.layouts = transformed(fields.objects("calls"), read_layout);
  posted.is_lone = fields.flag("is_lone");
  for (const Fields& overlap : fields.objects("overlaps")) resolve_overlap(overlap, posted);
  std::vector<Submission*> after;
  for (const std::int64_t earlier : posted.recorded->after) {
    if (is_pending(origin.rank, earlier)) after.push_back(&rank.in_flight.at(earlier));
  }
  if (posted.recorded->is_queued()) matcher_.post(posted, after);
  return !gate_ || std::ranges::all_of(posted.requests(), [&](const Request& request) {
    return gate_->admits(origin.rank, request);
  });
}

Router::Posted& Router::record(const Origin& origin, std::int64_t work,
                               std::vector<Request> requests, std::vector<std::int64_t> after,
                               bool lends) {
  RankCalls& rank = ranks_[origin.rank.value];
  const auto label = [&origin](std::size_t /*call*/) { return origin.label(); };
  InFlight& recorded = rank.recorder.start(work, std::move(requests), label, origin.thread);
  recorded.after = std::move(after);
  if (origin.stack->is_guarded) rank.recorder.mark_guarded(recorded);
  Posted& posted =
      rank.in_flight.try_emplace(work, origin.rank, recorded.requests, lends).first->second;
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
  const bool is_awaited = contains(later.recorded->after, found->first);
  if (!is_awaited && !later.recorded->runs_behind(*earlier.recorded)) {
    return add_race(later.origin, overlap);
  }
  const auto size = [&](auto key) { return static_cast<std::size_t>(overlap.integer(key)); };
  if (size("size") == 0 || gate_) return;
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
  if (is_pending(rank, work)) return std::nullopt;
  const std::vector<std::int64_t> landed = recorder.with_predecessors(work);
  Message results{Json{{"landed", landed}}};
  for (const std::int64_t each : landed) {
    const Posted& posted = in_flight.at(each);
    for (std::size_t call = 0; call < posted.receipts.size(); ++call) {
      const std::size_t size = posted.requests()[call].target.byte_size();
      if (size == 0) continue;
      const auto& receipt = posted.receipts[call];
      const auto* bytes = reinterpret_cast<const char*>(receipt->result().data());
      results.blocks.push_back({receipt, {bytes, size}});
    }
    in_flight.erase(each);
    recorder.retire(each);
  }
  return results;
}

bool Router::is_pending(GlobalRank rank, std::int64_t work) const {
  const auto found = ranks_[rank.value].in_flight.find(work);
  return found != ranks_[rank.value].in_flight.end() && !found->second.done();
}

void Router::matched(std::span<const Participant> participants) {
  std::vector<MatchedCall> calls;
  for (const auto& [submission, index] : participants) {
    const auto& posted = *static_cast<const Posted*>(submission);
    calls.push_back({&posted.origin, posted.requests()[index].signature.op,
                     index < posted.layouts.size() ? &posted.layouts[index] : nullptr});
    if (posted.origin.step != calls.front().origin->step) steps_agree_ = false;
  }
  incidents_.examine(calls);
  calls_matched_ += std::ssize(participants);
  if (!gate_) exchange_data(participants);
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

// Its peer waits in the other half, but in a batch.
bool Router::has_unlike_partner(const Posted& lone) const {
  const Request& own = lone.requests().front();
  for (const auto& [work, other] : ranks_[own.signature.peer.value].in_flight) {
    const auto is_other_half = [&](const Request& half) {
      return is_transfer(half.signature.op) && half.signature.op != own.signature.op &&
             half.signature.peer == lone.rank() && half.group != own.group &&
             half.group.name() == own.group.name();
    };
    if (!other.done() && std::ranges::any_of(other.requests(), is_other_half)) return true;
  }
  return false;
}

// A member lacks the group, and has one of the same members that `rank` lacks.
bool Router::is_misnamed(const Group& group, GlobalRank rank) const {
  const auto names_known_to = [&](GlobalRank member) {
    std::set<std::string> names;
    for (const auto& [number, known] : ranks_[member.value].groups) {
      if (known.members() == group.members()) names.insert(known.name());
    }
    return names;
  };
  const std::set<std::string> own = names_known_to(rank);
  return std::ranges::any_of(group.members(), [&](GlobalRank member) {
    const std::set<std::string> theirs = names_known_to(member);
    return !theirs.contains(group.name()) && !std::ranges::includes(own, theirs);
  });
}

std::set<calls::Rule> Router::rules_at_work() const {
  std::set<calls::Rule> rules;
  std::set<std::uint64_t> groups_seen;
  for (const RankCalls& rank : ranks_) {
    const Posted* first_lone = nullptr;
    for (const auto& [work, posted] : rank.in_flight) {
      if (posted.done()) continue;
      const Request& request = posted.requests().front();
      const bool is_new = groups_seen.insert(request.group.id()).second;
      if (is_new && is_misnamed(request.group, posted.rank())) {
        rules.insert(calls::Rule::kGroupNames);
      }
      if (!posted.is_lone) continue;
      if (has_unlike_partner(posted)) rules.insert(calls::Rule::kLoneAgainstBatch);
      if (first_lone == nullptr) first_lone = &posted;
      if (posted.recorded->runs_behind(*first_lone->recorded) &&
          request.signature.op != first_lone->requests().front().signature.op) {
        rules.insert(calls::Rule::kLoneInOrder);
      }
    }
  }
  return rules;
}

const Stack* Router::first_pending_stack(GlobalRank rank) const {
  for (const auto& [work, posted] : ranks_[rank.value].in_flight) {
    if (!posted.done()) return posted.origin.stack;
  }
  return nullptr;
}

}  // namespace shardcheck::torch
