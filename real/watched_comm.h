// What the MPI and NCCL Comms share: they wait only by polling, so that a wait can be given up, and
// they send the history to the watchdog as it grows, so that it survives the rank.
#pragma once

#include <optional>
#include <stdexcept>

#include "core/record/history_codec.h"
#include "core/record/recording_comm.h"
#include "real/rank_link.h"

namespace shardcheck::real {

// MPI or NCCL reported an error. Often a peer caused it, so it does not fail the rank.
class NetworkError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

class WatchedComm : public RecordingComm {
 public:
  WatchedComm(GlobalRank own, int world_size, RankLink& link)
      : RecordingComm(own, Group::world(world_size)), link_(link) {}

  // Runs the rank's code, and returns when the watchdog has stopped the launch and has the history.
  void perform(const std::function<void(Comm&)>& rank_main);
  // Frees what the library holds. Call once every rank has stopped.
  virtual void release(bool all_finished) = 0;

 protected:
  // Polls `done`. False if the watchdog stops the launch first.
  bool block_until(const std::function<bool()>& done);

 private:
  // The first three may throw NetworkError. The first two return false if block_until did.
  virtual bool create(const GroupSplit& split) = 0;
  virtual bool submit(Work work, std::span<const Request> requests) = 0;
  // Moves all work on without blocking, and puts results in place.
  virtual void advance() = 0;
  // Whether submitted work was still running after the last advance().
  virtual bool is_running(Work work) const = 0;

  bool connect(const GroupSplit& split) final;
  void launch(Work work, std::span<const Request> requests) final;
  bool finish(Work work) final;
  bool has_completed(Work work) final;

  bool unless_broken(const std::function<bool()>& step);
  void publish(Activity activity, const History& state);

  RankLink& link_;
  HistoryEncoder encoder_;
  bool broken_ = false;
  std::optional<std::int64_t> unsubmitted_;  // the work in whose submission the rank got stuck
};

// Polls `done` with pauses that grow with the wait, so that waiting ranks leave the processor to
// those they wait for.
void poll_until(const std::function<bool()>& done);

}  // namespace shardcheck::real
