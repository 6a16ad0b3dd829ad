// JSON text to a Value and back.
#pragma once

#include <nlohmann/json.hpp>
#include <string>

#include "base/value.h"

namespace shardcheck {

// Keys stay in the order written, and are looked up one by one. `Json copy{other}` makes a list.
using Json = nlohmann::ordered_json;

constexpr int kMaxNesting = 32;

// The cause to give at kMaxNesting; the caller knows the place.
std::string nested_too_deep();

// Takes UTF-8, and allows comments and trailing commas. Throws InputError for bad syntax, with
// line and column, for a duplicate key and for deep nesting.
Value parse_json(std::string text);

// Indented, with a final newline. Non-finite numbers become null, and invalid UTF-8 U+FFFD.
std::string format_json(const Json& json);
std::string format_json(const Value& value);

}  // namespace shardcheck
