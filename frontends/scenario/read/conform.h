#pragma once

#include <string>

#include "base/json.h"
#include "frontends/scenario/read/type.h"

namespace shardcheck {

// `value` in the one spelling that `type` has: "4" and 4.0 become 4, "BF16" becomes "bf16", and
// a lone item becomes a list. Throws InputError, starting with the path of what does not fit.
Json conform(const Json& value, const Type& type, const std::string& path = "");

}  // namespace shardcheck
