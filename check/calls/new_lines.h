// Calls from lines of a script that are new to the job. The ranks that they meet are innocent.
#pragma once

#include "check/calls/diagnosis.h"

namespace shardcheck::calls {

// A collective after the first step, from a site that no finished call of any rank has.
bool is_from_a_new_line(const RunRecord& run, CallRef call);

// For at most half of `calls`, if those are from one new line and the rest from old ones.
std::optional<Blame> blame_for_new_line(const RunRecord& run, const Calls& calls);

// For a collective of the whole job, first made under a test of the rank that at most half pass.
std::optional<Blame> blame_for_guard(const RunRecord& run, const std::vector<Match>& matches);

}  // namespace shardcheck::calls
