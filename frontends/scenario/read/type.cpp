#include "frontends/scenario/read/type.h"

#include <fmt/core.h>

namespace shardcheck {
namespace types {

Type null() { return {}; }
Type flag() { return {.form = Form::kFlag}; }
Type integer(double least, double most) { return {Form::kInteger, least, most}; }
Type number(double least, double most) { return {Form::kNumber, least, most}; }
Type above(double least) { return {.form = Form::kNumber, .least = least, .excludes_least = true}; }
Type fraction() { return {.form = Form::kNumber, .least = 0, .most = 1, .excludes_most = true}; }
Type text() { return {.form = Form::kText}; }
Type choice(Words choices) { return {.form = Form::kChoice, .choices = std::move(choices)}; }
Type list(Type item, double least, double most) {
  return {.form = Form::kList, .least = least, .most = most, .parts = {std::move(item)}};
}
Type one_or_more(Type item, double least) {
  return {.form = Form::kOneOrMore, .least = least, .parts = {std::move(item)}};
}
Type object(std::vector<Key> keys) { return {.form = Form::kObject, .keys = std::move(keys)}; }
Type map(Type item) { return {.form = Form::kMap, .parts = {std::move(item)}}; }
Type either(std::vector<Type> alternatives) {
  return {.form = Form::kEither, .parts = std::move(alternatives)};
}

}  // namespace types

namespace {

std::string describe_range(const Type& type) {
  const bool has_least = type.least > -Type::kUnbounded;
  const bool has_most = type.most < Type::kUnbounded;
  if (has_least && has_most) {
    return fmt::format(" from {}{} to {}{}", type.excludes_least ? "above " : "", type.least,
                       type.excludes_most ? "below " : "", type.most);
  }
  if (has_least)
    return fmt::format(" {} {}", type.excludes_least ? "above" : "of at least", type.least);
  return has_most ? fmt::format(" of at most {}", type.most) : "";
}

std::string describe_list(const Type& type) {
  if (type.least == type.most) return fmt::format("a list of {}", type.least);
  if (type.most < Type::kUnbounded) return fmt::format("a list of {} to {}", type.least, type.most);
  return type.least > 0 ? fmt::format("a list of {} or more", type.least) : "a list";
}

}  // namespace

std::string describe(const Type& type) {
  Words alternatives;
  switch (type.form) {
    case Form::kNull:
      return "null";
    case Form::kFlag:
      return "true or false";
    case Form::kInteger:
      return "an integer" + describe_range(type);
    case Form::kNumber:
      return "a number" + describe_range(type);
    case Form::kText:
      return "text";
    case Form::kChoice:
      return (type.choices.size() > 1 ? "one of " : "") + join(type.choices);
    case Form::kList:
    case Form::kOneOrMore:
      return describe_list(type);
    case Form::kObject:
    case Form::kMap:
      return "an object";
    case Form::kEither:
      for (const Type& part : type.parts) alternatives.push_back(describe(part));
  }
  return join(alternatives, " or ");
}

}  // namespace shardcheck
