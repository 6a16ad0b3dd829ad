#pragma once

#include <string>

#include "base/json.h"

namespace shardcheck {

// JSON as people write scenarios: what fits on a line stays on one. Ends with a newline.
std::string compact_json(const Json& document);

// On one line, however long, with no newline.
std::string inline_json(const Json& value);

}  // namespace shardcheck
