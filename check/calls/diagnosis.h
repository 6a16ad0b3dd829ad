// What went wrong and who did it, as data. Wording is apart.
#pragma once

#include <vector>

#include "check/calls/match.h"
#include "core/record/finding.h"

namespace shardcheck::calls {

// The more specific come first: a call on the wrong group also looks like a skip.
enum class Reason : std::uint8_t {
  kRegrouped,     // made the call on another group
  kMisaddressed,  // sent to or received from the wrong stage
  kMisplaced,     // made a once-a-step call inside the microbatch loop
  kRepeated,
  kWentPast,
  kBrokePattern,  // departed from its own earlier steps
  kMinority,
  // Only in partial histories:
  kStalled,  // queued calls and never finished them
  kStopped,  // made no more calls
  kUnseen,   // undecided, since those awaited left no record of what they do
  kAllMet,   // undecided, since every member made the call
  // Undecided, in any history:
  kSkippedOrExtra,  // some went past a call that may be one too many
  kUndecided,
};

struct Blame {
  Reason reason = Reason::kUndecided;
  CallRef call;  // the call concerned: for kWentPast, another rank's
  Ranks culprits;
  Ranks suspects;  // only if there are no culprits

  bool lies_outside_program() const {
    return reason >= Reason::kStalled && reason <= Reason::kAllMet;
  }
};

struct Diagnosis {
  FindingKind kind = FindingKind::kDeadlock;
  Blame blame;
  std::vector<Match> matches;
};

// The first, with the ranks and matches of the others added.
inline Diagnosis merged(std::span<const Diagnosis> diagnoses) {
  Diagnosis folded = diagnoses.front();
  for (const Diagnosis& other : diagnoses.subspan(1)) {
    append(folded.blame.culprits, other.blame.culprits);
    append(folded.blame.suspects, other.blame.suspects);
    append(folded.matches, other.matches);
  }
  folded.blame.culprits = sorted_set(std::move(folded.blame.culprits));
  folded.blame.suspects = sorted_set(std::move(folded.blame.suspects));
  return folded;
}

}  // namespace shardcheck::calls
