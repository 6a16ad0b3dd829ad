// What a value may be. Types are data: the reader checks against them, and the JSON Schema is
// written from them.
#pragma once

#include <cstdint>
#include <limits>
#include <string>
#include <vector>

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
Type null();
Type flag();
Type integer(double least, double most);
Type number(double least = -Type::kUnbounded, double most = Type::kUnbounded);
Type above(double least);
Type fraction();  // from 0 to below 1
Type text();
Type choice(Words choices);
Type list(Type item, double least = 0, double most = Type::kUnbounded);
Type one_or_more(Type item, double least = 1);
Type object(std::vector<Key> keys);
Type map(Type item);
Type either(std::vector<Type> alternatives);
}  // namespace types

// "an integer from 1 to 8"
std::string describe(const Type& type);

}  // namespace shardcheck
