// The ranks that got beyond a call without making it. Either they left it out, or it is one too
// many.
#pragma once

#include "check/calls/call_order.h"
#include "check/calls/diagnosis.h"
#include "check/calls/habits.h"

namespace shardcheck::hang {

class WentPast {
 public:
  WentPast(const RunRecord& run, Habits& habits) : run_(run), order_(run), habits_(habits) {}

  // `sides` is the calls of `dispute`, by label. Empty if no member is known to have gone past.
  std::optional<Blame> blame(const Dispute& dispute, const std::vector<Calls>& sides);

 private:
  Ranks ranks_past(const Dispute& dispute, const Calls& side);
  Blame weigh_in_engine(const Blame& charge, const Dispute& dispute);
  Blame weigh_in_program(const Blame& charge, const Dispute& dispute);
  std::optional<bool> siblings_made(CallRef call, const Dispute& dispute);
  bool is_made_by_choice(CallRef call) const;
  int uses_of_label(CallRef like, CallRef end) const;
  std::optional<bool> outsiders_made(CallRef call, int uses, const Dispute& dispute) const;

  const RunRecord& run_;
  CallOrder order_;
  Habits& habits_;
};

}  // namespace shardcheck::hang
