#include "check/calls/run_record.h"

#include <algorithm>
#include <unordered_map>

namespace shardcheck::calls {

std::optional<CallRef> Stream::call(std::size_t member, std::size_t position) const {
  std::size_t index = position;
  if (!positions.empty()) {
    const std::vector<std::uint32_t>& own = positions[member];
    index = std::lower_bound(own.begin(), own.end(), position) - own.begin();
    if (index < own.size() && own[index] != position) return std::nullopt;
  }
  if (index >= calls[member].size()) return std::nullopt;
  return CallRef{members[member], calls[member][index]};
}

Calls Stream::calls_at(std::size_t position) const {
  Calls present;
  for (std::size_t member = 0; member < members.size(); ++member) {
    if (const auto made = call(member, position)) present.push_back(*made);
  }
  return present;
}

Calls Stream::all_calls() const {
  Calls all;
  for (std::size_t member = 0; member < members.size(); ++member) {
    for (const std::uint32_t index : calls[member]) all.push_back({members[member], index});
  }
  return all;
}

RunRecord::RunRecord(std::span<const History> histories, JobFacts facts)
    : histories_(histories), facts_(std::move(facts)), places_(histories.size()) {
  for (int rank = 0; rank < std::ssize(histories); ++rank) ranks_.push_back({rank});
  share_strings();
  std::map<StreamKey, std::int32_t> known;
  for (const GlobalRank rank : ranks_) {
    line_up(rank, known);
    is_partial() ? find_queued_on_device(rank) : find_queued(rank);
  }
  is_declared_ &= !is_partial();
}

void RunRecord::share_strings() {
  std::unordered_map<std::string_view, std::uint32_t> numbers{{"", 0}};
  sites_.push_back(nullptr);
  for (const SiteFacts& site : facts_.sites) {
    if (!numbers.try_emplace(site.name, sites_.size()).second) continue;
    if (!site.other_half.empty()) numbers.try_emplace(site.other_half, sites_.size());
    sites_.push_back(&site);
  }
  for (const History& history : histories_) {
    std::vector<std::uint32_t>& shared = shared_strings_.emplace_back();
    shared.reserve(history.strings.size());
    for (const std::string_view text : history.strings) {
      const auto [entry, added] = numbers.try_emplace(text, sites_.size());
      if (added) sites_.push_back(nullptr);
      shared.push_back(entry->second);
    }
  }
}

void RunRecord::line_up(GlobalRank rank, std::map<StreamKey, std::int32_t>& known) {
  // A rank uses few streams, so this spares nearly all searches of the large map.
  std::map<std::tuple<int, Op, GlobalRank>, Membership> memberships;
  std::vector<Place>& places = places_[rank.value];
  places.resize(call_count(rank));
  for (CallRef call{rank}; call.index < places.size(); ++call.index) {
    const Event& made = event(call);
    if (site_of(key(call)) == nullptr) is_declared_ = false;
    if (made.state == EventState::kLocal || made.state == EventState::kRejected) continue;
    if (is_partial() && partial(rank).positions[call.index] == Partial::kNowhere) continue;
    Membership& own = memberships[{made.group, made.signature.op, made.signature.peer}];
    if (own.stream < 0) own = find_membership(call, known);
    std::vector<std::uint32_t>& calls = streams_[own.stream].calls[own.member];
    places[call.index] = {own.stream, static_cast<std::uint32_t>(calls.size())};
    calls.push_back(call.index);
    if (!is_partial()) continue;
    places[call.index].position = partial(rank).positions[call.index];
    streams_[own.stream].positions[own.member].push_back(places[call.index].position);
  }
}

RunRecord::Membership RunRecord::find_membership(CallRef call,
                                                 std::map<StreamKey, std::int32_t>& known) {
  const Signature& made = signature(call);
  const Group& used = group(call);
  const bool transfers = is_transfer(made.op);
  const bool sends = made.op == Op::kSend;
  const GlobalRank sender = sends ? call.rank : made.peer;
  const GlobalRank receiver = sends ? made.peer : call.rank;
  const int lane = made.op == Op::kCreateGroup ? Lane::kCreation : Lane::kWholeGroup;
  const StreamKey stream_key = transfers ? StreamKey{used.id(), sender.value, receiver.value}
                                         : StreamKey{used.id(), lane, lane};
  const auto [entry, added] = known.try_emplace(stream_key, streams_.size());
  if (added) {
    Stream& stream = streams_.emplace_back(
        Stream{&used, transfers, transfers ? Ranks{sender, receiver} : used.members()});
    stream.calls.resize(stream.members.size());
    if (is_partial()) stream.positions.resize(stream.members.size());
  }
  const int member = transfers ? static_cast<int>(!sends) : used.rank_of(call.rank).value().value;
  return {entry->second, static_cast<std::size_t>(member)};
}

void RunRecord::find_queued(GlobalRank rank) {
  std::vector<Lane> held;
  for (std::uint32_t first = 0, end = 0; first < call_count(rank); first = end) {
    end = history(rank).batch_end(first);
    if (event({rank, first}).state != EventState::kPending) continue;
    const auto occupy = [&](std::vector<Lane>& lanes) {
      for (CallRef call{rank, first}; call.index < end; ++call.index) {
        add_lanes(signature(call), group(call), event(call).batched, lanes);
      }
    };
    std::vector<Lane> own;
    occupy(own);
    if (share_a_lane(own, held)) {
      for (std::uint32_t index = first; index < end; ++index) queued_.insert({rank, index});
    }
    occupy(held);
  }
}

// A dump does not say which calls were asynchronous, so any unfinished call may hold up all later
// ones. Transfers are often posted ahead, so they hold up no other transfer, and nothing at all
// once a later call has finished.
void RunRecord::find_queued_on_device(GlobalRank rank) {
  const std::vector<Event>& events = history(rank).events;
  std::uint32_t finished_end = events.size();
  while (finished_end > 0 && events[finished_end - 1].state == EventState::kPending) --finished_end;
  bool behind_collective = false;
  bool behind_transfer = false;
  for (std::uint32_t index = 0; index < events.size(); ++index) {
    const Event& event = events[index];
    if (event.state != EventState::kPending) continue;
    const bool transfers = is_transfer(event.signature.op);
    const bool held = behind_collective || (behind_transfer && !transfers);
    if (held && !event.started) queued_.insert({rank, index});
    behind_collective |= !transfers;
    behind_transfer |= transfers && index >= finished_end;
  }
}

Pieces RunRecord::pieces(CallRef call) const {
  const auto& uneven = history(call.rank).uneven_pieces;
  const auto found = uneven.find(call.index);
  return {signature(call).count / group(call).size(),
          found == uneven.end() ? nullptr : &found->second};
}

}  // namespace shardcheck::calls
