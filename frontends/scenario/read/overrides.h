#pragma once

#include <string>

#include "base/json.h"

namespace shardcheck {

// Applies "parallel.tp=4" or "faults[0].where.rank=[1,2]" to a document. The value is JSON, or
// else plain text; null removes the key. Throws InputError.
void apply_override(Json& document, const std::string& assignment);

}  // namespace shardcheck
