// The calls of a run, laid out for drawing.
#pragma once

#include <string>
#include <vector>

#include "core/comm/rank.h"

namespace shardcheck {

// Time is logical: a call starts once its rank's last one has ended, and ends one tick after the
// last of its partners has started.
struct TimedCall {
  int start = 0;
  int end = 0;
  int step = 0;
  bool stuck = false;  // it never completed
  std::string op;
  std::string site;
  std::string group;
  std::string size;  // "8 x fp32"
};

// Ranks whose last calls are alike, and the calls of the first of them.
struct TimelineLane {
  Ranks ranks;
  std::vector<TimedCall> calls;
  std::string ending;  // "stuck", "returned", "failed", or of a dump "record ends"
};

struct LaneWait {
  int lane = 0;
  int on_lane = 0;
  std::string call;
};

struct Timeline {
  std::vector<TimelineLane> lanes;
  std::vector<LaneWait> waits;
};

}  // namespace shardcheck
