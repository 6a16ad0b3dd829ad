// What the sessions of simulated and of real ranks share: their messages, waits and ends.
#pragma once

#include <list>

#include "frontends/torch/patience.h"
#include "frontends/torch/script_findings.h"
#include "frontends/torch/session.h"
#include "frontends/torch/store.h"

namespace shardcheck::torch {

struct SessionPlan {
  ForkServer& server;
  const Json& rerun;
  int timeout_seconds = 0;
  const Spawner& spawn;
};

class Session {
 public:
  explicit Session(const SessionPlan& plan);
  virtual ~Session() = default;

  SessionOutcome run(const std::stop_token& stop) &&;

 protected:
  using Clock = real::Clock;
  using Seconds = real::Seconds;

  static constexpr Seconds kTick{0.1};

  // A request that has no answer yet.
  struct Wait {
    Message request;
    Origin origin;
    Clock::time_point since;
    double deadline = 0;  // of a wait on the store, in simulated seconds
  };
  struct RankState {
    std::vector<const Stack*> stacks;  // by the rank's own numbers
    std::list<Wait> waits;
    std::int64_t answers = 0;
    bool idle = false;        // no thread can go on without an answer
    bool is_cut_off = false;  // by an error of its library, which is seldom its own fault
    const Stack* ended_at = nullptr;
    std::vector<Finding> before_expiry;  // the deadlock, should the rank not survive its timeout
  };

  virtual void read_messages();
  virtual bool is_time_to_look_around(Clock::time_point last) const = 0;
  virtual void look_around() { notice_exits(); }
  virtual void post(const Origin& origin, Message call) = 0;
  virtual bool has_stopped(const RankState& rank) const = 0;
  // Whether the library ended it, for another's fault.
  virtual bool was_aborted_as_victim(const RankState& /*rank*/) const { return false; }
  // Tries to let a rank go on, and returns true if none ever will.
  virtual bool stands_still() = 0;
  virtual bool is_out_of_patience() { return patience_.is_over(server_); }
  virtual std::vector<Finding> final_findings() const = 0;
  virtual std::vector<History> final_histories() const { return router_.histories(); }

  void begin_wait(const Origin& origin, Message request);
  void answer(const Origin& origin, const Fields& request, Message reply);
  void end_rank(const Origin& origin, const std::string& failure);
  void note_failure();
  bool is_stuck() const;
  std::vector<Finding> proven_so_far() const;
  std::vector<Finding> explain() const;

  ForkServer& server_;
  Patience patience_;
  std::vector<Channel*> channels_;
  std::vector<RankState> ranks_;
  Connections connections_;
  Incidents incidents_;
  Router router_;
  double simulated_seconds_ = 0;
  bool has_failure_ = false;  // of a rank, or a call that was held back
  bool is_over_ = false;      // an extra launch has taken the steps that are compared

 private:
  void receive(int rank);
  void handle(GlobalRank rank, Message message);
  void handle_call(const Origin& origin, const std::string& kind, const Fields& fields);
  void let_all_start(GlobalRank rank);
  const Stack* stack_of(GlobalRank rank, int number) const;
  void cut_off(GlobalRank rank, const std::string& error);
  void give_up(std::string limit);
  void run_spawned_ranks(const Origin& origin, const Fields& request);
  bool try_to_answer(const Wait& wait);
  void wake_ranks();
  void notice_exits();
  bool end_waits();

  const Spawner& spawn_;
  Ranks unblocked_;  // and not yet woken
  Store store_;
  std::set<Stack> stacks_;
  const Stack no_stack_;
  bool all_may_start_ = false;
  bool decided_ = false;
  SessionOutcome outcome_;
};

SessionOutcome run_simulated_session(const SessionPlan& plan, const std::stop_token& stop);
SessionOutcome run_watched_session(const SessionPlan& plan, const std::stop_token& stop);

}  // namespace shardcheck::torch
