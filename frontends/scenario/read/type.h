// What a value may be. Types are data: the reader checks against them, and the JSON Schema is
// written from them.
#pragma once

#include <cstdint>
#include <limits>
#include <string>
#include <vector>

#include "base/json.h"
#include "base/spelling.h"

namespace shardcheck {

enum class Form : std::uint8_t {
  kNull,
  kFlag,
  kInteger,
  kNumber,
  kText,
  kChoice,
  kList,
  kOneOrMore,  // a list, or its only item alone
  kObject,
  kMap,  // an object whose keys the user names
  kEither,
};

struct Key;

struct Type {
  static constexpr double kUnbounded = std::numeric_limits<double>::infinity();

  Form form = Form::kNull;
  double least = -kUnbounded;  // of a number, or of a list's length
  double most = kUnbounded;
  bool excludes_least = false;
  bool excludes_most = false;
  Words choices;
  std::vector<Type> parts;  // the item of a list or map; the alternatives of kEither
  std::vector<Key> keys;
};

struct Key {
  std::string name;
  Type type;
  std::string description;
  bool required = false;
};

// Type's builders, named to read well in a table.
namespace types {
inline Type null() { return {}; }
inline Type flag() { return {.form = Form::kFlag}; }
inline Type integer(double least, double most) { return {Form::kInteger, least, most}; }
inline Type number(double least = -Type::kUnbounded, double most = Type::kUnbounded) {
  return {Form::kNumber, least, most};
}
inline Type above(double least) {
  return {.form = Form::kNumber, .least = least, .excludes_least = true};
}
inline Type fraction() {
  return {.form = Form::kNumber, .least = 0, .most = 1, .excludes_most = true};
}
inline Type text() { return {.form = Form::kText}; }
inline Type choice(Words choices) { return {.form = Form::kChoice, .choices = std::move(choices)}; }
inline Type list(Type item, double least = 0, double most = Type::kUnbounded) {
  return {.form = Form::kList, .least = least, .most = most, .parts = {std::move(item)}};
}
inline Type one_or_more(Type item, double least = 1) {
  return {.form = Form::kOneOrMore, .least = least, .parts = {std::move(item)}};
}
inline Type object(std::vector<Key> keys) {
  return {.form = Form::kObject, .keys = std::move(keys)};
}
inline Type map(Type item) { return {.form = Form::kMap, .parts = {std::move(item)}}; }
inline Type either(std::vector<Type> alternatives) {
  return {.form = Form::kEither, .parts = std::move(alternatives)};
}
}  // namespace types

// `value` in the one spelling that `type` has: "4" and 4.0 become 4, "BF16" becomes "bf16", and
// a lone item becomes a list. Throws InputError, starting with the path of what does not fit.
Json conform(const Json& value, const Type& type, const std::string& path = "");

}  // namespace shardcheck
