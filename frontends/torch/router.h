// Puts the calls of Python ranks through the simulator's matcher, and records their histories.
#pragma once

#include <map>
#include <set>

#include "core/record/recorder.h"
#include "frontends/torch/gate.h"
#include "frontends/torch/incidents.h"
#include "frontends/torch/message.h"
#include "frontends/torch/stacks.h"
#include "sim/operation.h"

namespace shardcheck::torch {

class Router final : MatchListener {
 public:
  // Real ranks send no data, and their library has the last word on what completes.
  Router(int world_size, Incidents& incidents, bool ranks_are_real);

  // A rank numbers its own groups and its own work.
  void declare_group(const Origin& origin, const Fields& group);
  // Returns false if a real rank must not make the call. Throws std::invalid_argument if the
  // buffers do not fit it.
  bool post(const Origin& origin, Message& work);
  void reject(const Origin& origin, const Fields& call);
  void add_race(const Origin& origin, const Fields& access);
  void end(const Origin& origin, const std::string& failure);

  void mark_awaited(GlobalRank rank, std::int64_t work);
  // If `work` is complete, its results and those of all that it ran behind.
  std::optional<Message> collect(GlobalRank rank, std::int64_t work);
  // The ranks that have had work completed since the last call.
  std::set<GlobalRank> take_woken() { return std::exchange(woken_, {}); }

  std::vector<History> histories() const;
  const Group& group(GlobalRank rank, std::int64_t number) const {
    return ranks_[rank.value].groups.at(number);
  }
  bool is_pending(GlobalRank rank, std::int64_t work) const;
  // The rules of PyTorch's backends that hold up calls which are still unmatched.
  std::set<calls::Rule> rules_at_work() const;
  std::int64_t calls_matched() const { return calls_matched_; }
  // Where the first call was made that is still unmatched, or null.
  const Stack* first_pending_stack(GlobalRank rank) const;

  struct RaceStacks {
    GlobalRank rank;
    const Stack* call = nullptr;
    const Stack* access = nullptr;
  };
  const std::vector<RaceStacks>& races() const { return races_; }

 private:
  struct Posted : Operation {
    using Operation::Operation;
    Origin origin;
    const InFlight* recorded = nullptr;
    std::string lent;                   // the message that its input is in
    std::vector<MemoryLayout> layouts;  // by call
    bool is_lone = false;               // a send or receive outside a batch, on NCCL

    bool done() const { return !recorded->is_queued() || complete(); }
  };
  struct RankCalls {
    Recorder recorder;
    std::map<std::int64_t, Group> groups;
    std::map<std::int64_t, Posted> in_flight;  // the same work as the recorder's, with its data
  };

  void matched(std::span<const Participant> participants) override;
  void completed(Submission& submission) override;

  Posted& record(const Origin& origin, std::int64_t work, std::vector<Request> requests,
                 std::vector<std::int64_t> after = {}, bool lends = false);
  void resolve_overlap(const Fields& overlap, Posted& later);
  bool steps_can_be_trusted() const;
  bool has_unlike_partner(const Posted& lone) const;
  bool is_misnamed(const Group& group, GlobalRank rank) const;

  Incidents& incidents_;
  Group world_;
  std::vector<RankCalls> ranks_;
  Matcher matcher_;
  std::optional<Gate> gate_;                  // for real ranks
  std::map<std::string, GroupSplit> splits_;  // by a key that all ranks derive alike
  std::set<std::uint64_t> group_ids_;
  std::set<GlobalRank> woken_;
  std::vector<RaceStacks> races_;
  std::int64_t calls_matched_ = 0;
  bool steps_agree_ = true;
};

}  // namespace shardcheck::torch
