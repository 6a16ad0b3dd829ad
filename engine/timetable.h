// The pipeline schedule, laid out in turns that all stages share.
//
// In each turn a stage does at most one pass, and then makes one batch of the transfers that this
// turn's passes gave rise to. A batch thus pairs only with batches of the same turn, so no
// schedule can deadlock, even though nothing is buffered.
#pragma once

#include <optional>
#include <vector>

#include "core/job/job.h"

namespace shardcheck {

// A forward or backward pass of one microbatch through one model chunk.
struct ChunkPass {
  bool forward = true;
  int chunk = 0;
  int microbatch = 0;

  auto operator<=>(const ChunkPass&) const = default;
  // The pass that takes this one's output. Its chunk may lie past either end of the model.
  ChunkPass consumer() const { return {forward, chunk + (forward ? 1 : -1), microbatch}; }
  ChunkPass producer() const { return {forward, chunk - (forward ? 1 : -1), microbatch}; }
};

struct Turn {
  std::optional<ChunkPass> work;
  bool sends = false;               // the work's output goes to another stage
  std::vector<ChunkPass> arrivals;  // passes of this stage whose input comes in
};

// For each stage, the turns in which it has something to do.
std::vector<std::vector<Turn>> make_timetable(const Launch& launch);

}  // namespace shardcheck
