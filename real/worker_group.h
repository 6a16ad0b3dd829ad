// The rank processes of a real backend, as the process that checks the run sees them. They serve
// one launch after another, since a process can join an MPI job only once.
#pragma once

#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "core/comm/rank.h"
#include "real/channel.h"
#include "real/launcher.h"

namespace shardcheck::real {

// The body of the kExit that stands in for a supervisor's own, when the supervisor too is gone.
constexpr std::string_view kVanished = "vanished, or its machine did";

struct Delivery {
  int rank = 0;
  Message message;
};

template <class Predicate>
Ranks ranks_where(int count, Predicate holds) {
  Ranks ranks;
  for (int rank = 0; rank < count; ++rank) {
    if (holds(rank)) ranks.push_back({rank});
  }
  return ranks;
}

// Use it on one thread. Constructors return once every rank is ready, or throw CannotRun.
class WorkerGroup {
 public:
  // Starts `size` ranks on this machine.
  WorkerGroup(const RankProgram& program, int size);
  // Starts rank 0, and waits for the job's other ranks.
  WorkerGroup(const RankProgram& program, const OuterJob& job);
  // Leaves no process behind.
  ~WorkerGroup();

  int size() const { return static_cast<int>(members_.size()); }
  // What rank 0 says of its library and devices.
  const std::string& note() const { return note_; }
  // False once a rank has died or failed to answer.
  bool intact() const { return intact_; }
  void write_off() { intact_ = false; }

  // To the first `count` ranks.
  void tell(int count, Topic topic, std::string_view body = {});
  // What has arrived, after at most a short wait. Throws CannotRun if a rank refuses to go on.
  std::vector<Delivery> receive();
  // The bodies of one message on `topic` from each of the first `count` ranks. Throws CannotRun if
  // a rank dies or the time runs out.
  std::vector<std::string> collect(int count, Topic topic, Seconds limit);

 private:
  struct Member {
    std::optional<Channel> worker;
    std::optional<Channel> supervisor;  // its parent, which outlives it to say how it ended
    std::string host;
    bool exited = false;
  };

  void assemble(const Descriptor& listener, const Rendezvous& rendezvous);
  void check_children();
  void drain(int rank, std::vector<Delivery>& deliveries);

  RankProgram program_;
  std::deque<Child> children_;
  std::vector<Member> members_;
  std::string note_;
  bool intact_ = true;
};

}  // namespace shardcheck::real
