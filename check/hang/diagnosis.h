// What went wrong and who did it, as data. Wording is apart.
#pragma once

#include <vector>

#include "check/hang/dispute.h"
#include "core/finding.h"

namespace shardcheck::hang {

// The more specific come first: a call on the wrong group also looks like a skip.
enum class Reason : std::uint8_t {
  kRegrouped,     // made the call on another group
  kMisaddressed,  // sent to or received from the wrong stage
  kMisplaced,     // made a once-a-step call inside the microbatch loop
  kRepeated,
  kWentPast,
  kBrokeHabit,  // departed from its own earlier steps
  kMinority,
  kUndecided,
};

struct Blame {
  Reason reason = Reason::kUndecided;
  CallRef call;  // the call concerned: for kWentPast, another rank's
  Ranks culprits;
  Ranks suspects;  // only if there are no culprits
};

struct Diagnosis {
  FindingKind kind = FindingKind::kDeadlock;
  Blame blame;
  std::vector<Dispute> disputes;
};

}  // namespace shardcheck::hang
