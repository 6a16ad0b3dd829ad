// The ranks that got beyond a call without making it. Either they left it out, or it is one too
// many.
#pragma once

#include "check/calls/call_order.h"
#include "check/calls/diagnosis.h"
#include "check/calls/step_patterns.h"

namespace shardcheck::calls {

class WentPast {
 public:
  WentPast(const RunRecord& run, StepPatterns& patterns)
      : run_(run), order_(run), patterns_(patterns) {}

  // `sides` is the calls of `match`, by label. Empty if no member is known to have gone past.
  std::optional<Blame> blame(const Match& match, const std::vector<Calls>& sides);

 private:
  Ranks ranks_past(const Match& match, const Calls& side);
  Blame weigh_declared(const Blame& charge, const Match& match);
  Blame weigh_undeclared(const Blame& charge, const Match& match);
  std::optional<bool> siblings_made(CallRef call, const Match& match);
  int uses_of_label(CallRef like, CallRef end) const;
  std::optional<bool> outsiders_made(CallRef call, int uses, const Match& match) const;

  const RunRecord& run_;
  CallOrder order_;
  StepPatterns& patterns_;
};

}  // namespace shardcheck::calls
