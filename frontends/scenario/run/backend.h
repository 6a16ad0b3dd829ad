// Where the ranks of a scenario run.
#pragma once

#include "core/job/program.h"
#include "core/record/history.h"
#include "engine/engine.h"

namespace shardcheck {

class Backend {
 public:
  virtual ~Backend() = default;

  virtual std::string name() const = 0;
  // Each returns once no rank can go further, with one history for each rank.
  virtual std::vector<History> launch(const LaunchPlan& plan, FaultSet& faults,
                                      SnapshotSink& sink) = 0;
  virtual std::vector<History> launch(const Program& program) = 0;
  // A rank's process died or froze, so what it last did is unknown and no pass should follow.
  virtual bool lost_a_rank() const { return false; }
};

}  // namespace shardcheck
