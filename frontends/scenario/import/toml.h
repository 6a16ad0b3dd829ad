#pragma once

#include <string_view>

#include "base/json.h"

namespace shardcheck::importing {

// Dates and times become null. Throws InputError, with line and column.
Json parse_toml(std::string_view text);

}  // namespace shardcheck::importing
