// What went wrong and who did it, pointing into the histories.
#pragma once

#include <optional>
#include <vector>

#include "check/calls/match.h"
#include "core/record/finding.h"

namespace shardcheck::calls {

struct Blame {
  Reason reason = Reason::kUndecided;
  CallRef call;  // the call concerned: for kWentPast, another rank's
  Ranks culprits;
  Ranks suspects;  // only if there are no culprits

  bool lies_outside_program() const {
    return reason >= Reason::kStalled && reason <= Reason::kAllMet;
  }
};

// The last two kinds of evidence: the `breakers` of their own pattern, or else the ranks that
// `outnumbered` gives. If neither has any, all that are `involved` are suspects.
template <class Outnumbered>
Blame blame_for_conduct(const RunRecord& run, const Calls& calls, const Ranks& breakers,
                        Outnumbered outnumbered, const Ranks& involved) {
  const Ranks culprits = breakers.empty() ? outnumbered() : breakers;
  if (culprits.empty()) return {Reason::kUndecided, calls.front(), {}, involved};
  return {breakers.empty() ? Reason::kMinority : Reason::kBrokePattern,
          awaited_call(run, calls, culprits).value_or(calls.front()), culprits};
}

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

struct RootCause {
  std::optional<Diagnosis> diagnosis;  // the first deadlock or mismatch
  Ranks misled;                        // failed or passed a bad rank only as a consequence of it
};

// Ranks that wait for a failed rank give no diagnosis: the failure is their cause.
RootCause find_root_cause(const RunRecord& run);

// The root cause in partial histories that `reconcile` has seen, and returned `overtaken` for.
std::optional<Diagnosis> find_partial_cause(const RunRecord& run, const Calls& overtaken);

}  // namespace shardcheck::calls
