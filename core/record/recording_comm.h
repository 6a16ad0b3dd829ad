// The part of a Comm that every backend shares: it checks arguments, records the history and
// watches for races. A backend adds only the transport, the five private virtual methods.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "core/comm/comm.h"
#include "core/comm/request.h"
#include "core/record/recorder.h"

namespace shardcheck {

// Unwinds a rank that can never go on. It is no std::exception, so that the rank's own handlers
// let it pass.
struct RankStopped {};

class RecordingComm : public Comm {
 public:
  RecordingComm(GlobalRank rank, Group world) : rank_(rank), world_(std::move(world)) {}
  RecordingComm(const RecordingComm&) = delete;
  RecordingComm& operator=(const RecordingComm&) = delete;
  ~RecordingComm() override;

  GlobalRank rank() const final { return rank_; }
  const Group& world() const final { return world_; }
  void create_groups(const GroupSplit& split, const Label& label) final;
  Work start(std::span<const Call> calls) final { return begin(calls, false); }
  void wait(Work work) final;
  void run(std::span<const Call> calls) final { wait(begin(calls, true)); }
  void mark(const Label& label) final;
  void note(std::string_view fact) final { recorder_.add_note(fact); }

  // Runs the rank's code, waits for whatever it left running, and records how it ended.
  void execute(const std::function<void(Comm&)>& rank_main);
  // Call once, when no rank can go any further.
  History take_history();

 protected:
  const History& history() const { return recorder_.history(); }

 private:
  // `connect` and `finish` block, and return false if the call can never complete.
  virtual bool connect(const GroupSplit& split) = 0;
  // Starts one collective or one batch. None of the requests is local.
  virtual void launch(Work work, std::span<const Request> requests) = 0;
  // Puts the results in place. Work in one lane is finished in the order of its launch.
  virtual bool finish(Work work) = 0;
  // Of work that was launched and not finished. Does not block.
  virtual bool has_completed(Work work) = 0;
  // The result of a collective on a group of one rank. The two may overlap.
  virtual void copy(const Tensor& source, const Tensor& target) = 0;

  Work begin(std::span<const Call> calls, bool blocking);
  Request admit(const Call& call, bool in_batch);
  void guard_buffers(const InFlight& work, std::uint32_t index, bool claim);
  void report_race(const InFlight& holder, std::uint32_t event, Access access);
  bool retire(Work work);
  static void release_buffers(const InFlight& work);
  void stop();
  std::optional<Label> position() const;

  GlobalRank rank_;
  Group world_;
  Recorder recorder_;                   // work is numbered by its first event
  std::vector<std::uint64_t> created_;  // ids of the groups that this rank is in
  const InFlight* starting_ = nullptr;  // the work whose buffers are being checked
  bool stopped_ = false;

  Label mark_;  // its text is in the next two members
  std::string mark_site_;
  std::string mark_subject_;
};

}  // namespace shardcheck
