// JSON text to the library's values and back.
#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

namespace shardcheck {

// Keys stay in the order written, and are looked up one by one. `Json copy{other}` makes a list.
using Json = nlohmann::ordered_json;

constexpr int kMaxNesting = 32;

// The cause to give at kMaxNesting; the caller knows the place.
std::string nested_too_deep();

// Takes UTF-8, and allows comments and trailing commas. An integer past 63 bits becomes a float.
// Throws InputError for bad syntax, with line and column, for a duplicate key and for deep nesting.
Json parse_json(std::string text);

// Indented, with a final newline. Non-finite numbers become null, and invalid UTF-8 U+FFFD.
std::string format_json(const Json& json);
// The same with no spaces or newlines.
std::string minified_json(const Json& json);
// For messages: 4, "text", a list of 2.
std::string describe_json(const Json& json);

// Null if `object` is no object, or lacks the key.
const Json* find_member(const Json& object, std::string_view key);

// "model" and "heads" give "model.heads"; the root's path is empty.
std::string child_path(const std::string& path, std::string_view key);
std::string item_path(const std::string& path, std::size_t index);

}  // namespace shardcheck
