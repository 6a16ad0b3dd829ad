// The words for a tensor that is wrong.
#pragma once

#include "check/text/wording.h"

namespace shardcheck {

Wording word(const Finding& finding, const ValueEvidence& evidence);

}  // namespace shardcheck
