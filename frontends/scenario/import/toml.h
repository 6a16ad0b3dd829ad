#pragma once

#include <string_view>

#include "base/value.h"

namespace shardcheck::importing {

// Dates and times become null. Throws InputError, with line and column.
Value parse_toml(std::string_view text);

}  // namespace shardcheck::importing
