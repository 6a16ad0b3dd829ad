// Decides which calls of which ranks belong together, and when they may run. It moves no data,
// blocks nobody and takes no lock: its driver does those.
#pragma once

#include <list>
#include <span>
#include <unordered_map>
#include <vector>

#include "core/comm/request.h"

namespace shardcheck {

// One collective, group creation or batch of one rank. A driver derives from it to attach its own
// data, and keeps it in place until it is complete or the matcher is gone.
class Submission {
 public:
  Submission(GlobalRank rank, std::span<const Request> requests);

  GlobalRank rank() const { return rank_; }
  const std::vector<Request>& requests() const { return requests_; }
  const std::vector<Lane>& lanes() const { return lanes_; }
  bool complete() const { return unmatched_ == 0; }

 private:
  friend class Matcher;

  GlobalRank rank_;
  std::vector<Request> requests_;
  std::vector<Lane> lanes_;
  std::size_t unmatched_;
  int blockers_ = 0;  // incomplete submissions directly ahead of it in its lanes
  std::vector<Submission*> followers_;
};

// One request of a submission.
struct Participant {
  Submission* submission = nullptr;
  std::size_t index = 0;

  const Request& request() const { return submission->requests()[index]; }
};

class MatchListener {
 public:
  virtual ~MatchListener() = default;
  // The members of a collective in group order, or a send and then its receive.
  virtual void matched(std::span<const Participant> participants) = 0;
  // All its requests have matched. The matcher will not touch it again.
  virtual void completed(Submission& submission) = 0;
};

// Calls whose arguments disagree never complete, nor does anything behind them. So what completes
// depends on each rank's own order of calls, and not on how the ranks interleave.
class Matcher {
 public:
  Matcher(int world_size, MatchListener& listener) : listener_(listener), tails_(world_size) {}

  // Tells the listener of everything that this makes possible, on any rank. It runs behind what is
  // in its lanes, and behind those of `after`, which are its rank's and incomplete.
  void post(Submission& submission, std::span<Submission* const> after = {});

 private:
  // Each member runs one collective of a group at a time, so a group has one open meeting.
  struct Meeting {
    std::vector<Participant> members;
    int arrived = 0;
  };
  // Transfers from one rank to another. The fronts belong together.
  struct Channel {
    std::list<Participant> sends;
    std::list<Participant> receives;
  };
  struct Tail {
    Lane lane;
    Submission* submission = nullptr;
  };

  void join_meeting(const Participant& participant);
  void join_channel(const Participant& participant);
  void settle(std::span<const Participant> participants);
  void complete(Submission& submission);

  MatchListener& listener_;
  std::vector<std::vector<Tail>> tails_;  // by rank: the last incomplete submission of each lane
  std::vector<Submission*> startable_;
  Meeting creation_;
  std::unordered_map<std::uint64_t, Meeting> meetings_;
  // By group, then by sender and receiver.
  std::unordered_map<std::uint64_t, std::unordered_map<std::uint64_t, Channel>> channels_;
};

}  // namespace shardcheck
