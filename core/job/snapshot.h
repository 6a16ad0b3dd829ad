// What ranks report of their tensors, for the comparison.
#pragma once

#include "core/job/placement.h"
#include "core/job/reference.h"

namespace shardcheck {

// In the order in which a step makes them.
enum class Observed : std::uint8_t {
  kRouting,  // `parameter` is the layer and `state` the global microbatch
  kLoss,
  kOverflow,   // 1 if the step is skipped
  kLossScale,  // for the next step
  kGradient,   // reduced and unscaled
  kNorm,
  kClipped,
  kState,
  kMaster,
  kWorking,
  kSavedMaster,
  kSavedState,
  kSavedCounters,  // the engine's own business: only passed on to the next launch
};

// Consecutive elements of `block`, from its element `begin`. Scalars have no block.
struct Snapshot {
  Observed what = Observed::kLoss;
  int step = 0;  // a launch's starting values carry the step before its first
  int parameter = -1;
  int state = -1;
  Block block;
  std::int64_t begin = 0;
  Values values;
};

// Ranks call it at the same time, each for itself.
class SnapshotSink {
 public:
  virtual ~SnapshotSink() = default;
  virtual void record(GlobalRank rank, Snapshot snapshot) = 0;
  // The rank has recorded all of this step. Steps end in order, but the next may have begun.
  virtual void end_step(GlobalRank rank, int step) = 0;
};

// The saved snapshots of one launch, from which the next starts.
struct Checkpoint {
  TensorSet weights;
  OptimizerStates states;
  Values counters;
};

}  // namespace shardcheck
