// The words for a tensor that is wrong, whoever computed it.
#pragma once

#include <functional>

#include "check/values/causes.h"
#include "core/record/finding.h"

namespace shardcheck {

// All of the finding but its step and culprits. `place` names the wrong ranks. `explain`, which may
// be empty, is asked for a cause where no pattern tells enough.
Finding describe_departure(const Departure& departure, const std::string& place,
                           const std::function<Cause(const Departure&)>& explain);

// Names the other wrong tensors of the same phase, if there are any.
void add_others_row(const std::vector<std::string>& others, Finding& finding);

}  // namespace shardcheck
