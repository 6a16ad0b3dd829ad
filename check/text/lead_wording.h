// Words for where a wrong value arose, and for what a comparison covered.
#pragma once

#include "check/text/wording.h"
#include "core/record/result.h"

namespace shardcheck {

Detail word(const Lead& lead);
// What a phase was held against, as in "the replay on the plain model".
std::string reference_text(const PhaseSummary& phase);

}  // namespace shardcheck
