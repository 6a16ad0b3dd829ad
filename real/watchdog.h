// Runs one launch on a group of workers, and ends it when the ranks are done or stuck.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "core/record/history.h"
#include "real/worker_group.h"

namespace shardcheck::real {

struct LaunchRequest {
  int world_size = 1;   // the first workers take part
  std::string order;    // handed to each rank's work
  Seconds timeout{30};  // of no progress on any rank
  std::function<void(GlobalRank, std::string_view)> on_report;
  // Undoes in the histories what the network let pass, and says whether any arguments disagree.
  std::function<bool(std::vector<History>&)> reconcile;
};

struct LaunchOutcome {
  // A rank that died or froze has failed, and its history reaches to its last call.
  std::vector<History> histories;
  bool lost_a_rank = false;
  bool timed_out = false;
  std::string network_error;  // the first that a rank's library raised
};

// Throws CannotRun if the ranks cannot connect; if one is still computing at the timeout, which is
// no evidence against it; or on a network error that no lost rank or mismatch explains.
LaunchOutcome watch_launch(WorkerGroup& workers, const LaunchRequest& request);

}  // namespace shardcheck::real
