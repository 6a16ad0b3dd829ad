// Serves the ranks of one launch until all have ended, none can go on, or time is up.
#pragma once

#include <list>

#include "frontends/torch/fork_server.h"
#include "frontends/torch/script_findings.h"
#include "frontends/torch/script_oracle.h"
#include "frontends/torch/store.h"

namespace shardcheck::torch {

struct SessionOutcome {
  std::vector<History> histories;
  std::vector<Finding> findings;
  std::vector<std::string> notes;
  std::int64_t calls = 0;
  bool timed_out = false;
};

class Session {
 public:
  Session(ForkServer& server, Role role, ScriptOracle& oracle, int timeout_seconds);

  SessionOutcome run() &&;

 private:
  using Clock = real::Clock;

  // A request that has no answer yet.
  struct Wait {
    Message request;
    Origin origin;
    bool on_store = false;
    Clock::time_point since;
    double deadline = 0;  // of a wait on the store, in simulated seconds
  };
  struct RankState {
    std::vector<const Stack*> stacks;  // by the rank's own numbers
    std::list<Wait> waits;
    std::int64_t answers = 0;
    bool idle = false;  // no thread can go on without an answer
    const Stack* ended_at = nullptr;
    std::vector<Finding> before_expiry;  // the deadlock, should the rank not survive its timeout
  };

  void receive(int rank);
  void handle(GlobalRank rank, Message message);
  void handle_call(const Origin& origin, const std::string& kind, const Message& message);
  void begin_wait(const Origin& origin, Message request);
  bool try_to_answer(const Wait& wait);
  void answer(const Origin& origin, const Fields& request, Message reply);
  void wake_ranks();
  void end_rank(const Origin& origin, const std::string& failure);
  void notice_exits();

  bool is_stuck() const;
  bool expire_a_store_wait(bool stuck);
  std::vector<Finding> explain() const;
  void time_out();

  ForkServer& server_;
  ScriptOracle& oracle_;
  real::Seconds timeout_;
  std::vector<Channel*> channels_;
  std::vector<RankState> ranks_;
  Router router_;
  Store store_;
  std::set<Stack> stacks_;
  const Stack no_stack_;
  std::int64_t store_changes_seen_ = 0;
  double simulated_seconds_ = 0;
  Clock::time_point last_progress_ = Clock::now();
  bool decided_ = false;
  SessionOutcome outcome_;
};

}  // namespace shardcheck::torch
