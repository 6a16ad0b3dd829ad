// Whether a rank kept to its own repeating pattern, judged from a stretch of its calls that may
// begin anywhere and hold less than two rounds.
#pragma once

#include <map>
#include <set>
#include <vector>

#include "check/calls/period.h"
#include "check/calls/step_patterns.h"

namespace shardcheck::calls {

// Whether the rank made collectives that its record does not hold.
bool lost_calls(const RunRecord& run, GlobalRank rank);

struct Conduct {
  Pattern pattern = Pattern::kUnknown;
  CallRef made;  // if it left the pattern: the first call outside it,
  CallRef due;   // and the call that stood there one round before

  bool left_pattern() const { return pattern == Pattern::kBroke || pattern == Pattern::kTurned; }
};

class PartialPatterns {
 public:
  explicit PartialPatterns(const RunRecord& run) : run_(run) {}

  // Of the rank's calls up to and with `last`.
  Conduct up_to(CallRef last);

  // The ranks of `calls` that had left their pattern by then, while others kept theirs. Unless
  // `groups` is empty, only a departure that concerns one of them counts.
  Ranks breakers(const Calls& calls, const std::set<std::uint64_t>& groups);

 private:
  const RunRecord& run_;
  std::map<std::pair<std::vector<int>, bool>, Repeat> known_;
};

}  // namespace shardcheck::calls
