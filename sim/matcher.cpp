#include "sim/matcher.h"

#include <algorithm>
#include <array>

#include "base/lists.h"

namespace shardcheck {
namespace {

bool agree(std::span<const Participant> participants) {
  const Signature first = shared_part(participants.front().request().signature);
  for (const Participant& participant : participants) {
    if (shared_part(participant.request().signature) != first) return false;
  }
  if (first.op != Op::kAllToAll) return true;
  const auto pieces_of = [](const Participant& member) { return member.request().pieces(); };
  return mismatched_pieces(transformed(participants, pieces_of)).empty();
}

std::uint64_t pair_key(GlobalRank sender, GlobalRank receiver) {
  return static_cast<std::uint64_t>(sender.value) << 32U |
         static_cast<std::uint64_t>(receiver.value);
}

}  // namespace

Submission::Submission(GlobalRank rank, std::span<const Request> requests)
    : rank_(rank), requests_(requests.begin(), requests.end()), unmatched_(requests.size()) {
  for (const Request& request : requests_) {
    add_lanes(request.signature, request.group, request.batched, lanes_);
  }
}

void Matcher::post(Submission& submission, std::span<Submission* const> after) {
  for (Submission* earlier : after) {
    earlier->followers_.push_back(&submission);
    ++submission.blockers_;
  }
  std::vector<Tail>& tails = tails_[submission.rank_.value];
  for (const Lane& lane : submission.lanes_) {
    const auto tail = std::ranges::find(tails, lane, &Tail::lane);
    if (tail == tails.end()) {
      tails.push_back({lane, &submission});
      continue;
    }
    tail->submission->followers_.push_back(&submission);
    tail->submission = &submission;
    ++submission.blockers_;
  }
  if (submission.blockers_ == 0) startable_.push_back(&submission);

  while (!startable_.empty()) {
    Submission* next = startable_.back();
    startable_.pop_back();
    for (std::size_t index = 0, size = next->requests_.size(); index < size; ++index) {
      if (is_transfer(next->requests_[index].signature.op)) {
        join_channel({next, index});
      } else {
        join_meeting({next, index});
      }
    }
  }
}

void Matcher::join_meeting(const Participant& participant) {
  const Request& request = participant.request();
  const Group& group = request.group;
  Meeting& meeting = request.signature.op == Op::kCreateGroup ? creation_ : meetings_[group.id()];
  meeting.members.resize(group.size());
  meeting.members[group.rank_of(participant.submission->rank_).value().value] = participant;
  if (++meeting.arrived < group.size() || !agree(meeting.members)) return;
  meeting.arrived = 0;
  settle(meeting.members);
}

void Matcher::join_channel(const Participant& participant) {
  const Request& request = participant.request();
  const GlobalRank own = participant.submission->rank_;
  const GlobalRank peer = request.signature.peer;
  const bool sends = request.signature.op == Op::kSend;
  Channel& channel =
      channels_[request.group.id()][sends ? pair_key(own, peer) : pair_key(peer, own)];
  (sends ? channel.sends : channel.receives).push_back(participant);
  if (channel.sends.empty() || channel.receives.empty()) return;

  const std::array pair{channel.sends.front(), channel.receives.front()};
  if (!agree(pair)) return;
  channel.sends.pop_front();
  channel.receives.pop_front();
  settle(pair);
}

void Matcher::settle(std::span<const Participant> participants) {
  listener_.matched(participants);
  for (const Participant& participant : participants) {
    if (--participant.submission->unmatched_ == 0) complete(*participant.submission);
  }
}

void Matcher::complete(Submission& submission) {
  std::erase_if(tails_[submission.rank_.value],
                [&](const Tail& tail) { return tail.submission == &submission; });
  for (Submission* follower : submission.followers_) {
    if (--follower->blockers_ == 0) startable_.push_back(follower);
  }
  listener_.completed(submission);
}

}  // namespace shardcheck
