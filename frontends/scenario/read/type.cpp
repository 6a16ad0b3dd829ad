#include "frontends/scenario/read/type.h"

#include <fmt/core.h>

#include <cmath>
#include <optional>

#include "base/errors.h"
#include "frontends/scenario/read/keys.h"
#include "frontends/scenario/read/size_limits.h"

namespace shardcheck {
namespace {

template <class Number>
std::optional<Number> quoted_number(const Json& value) {
  const auto* text = value.get_ptr<const std::string*>();
  return text != nullptr ? parse_number<Number>(trim(*text)) : std::nullopt;
}

std::optional<double> as_number(const Json& value) {
  return value.is_number() ? value.get<double>() : quoted_number<double>(value);
}

std::optional<std::int64_t> as_integer(const Json& value) {
  if (value.is_number_integer()) return value.get<std::int64_t>();
  if (const auto integer = quoted_number<std::int64_t>(value)) return integer;
  const std::optional<double> number = as_number(value);
  // Past 2^53 a double no longer says which integer was written.
  if (!number || std::trunc(*number) != *number || std::abs(*number) > 0x1p53) return std::nullopt;
  return static_cast<std::int64_t>(*number);
}

bool in_range(double number, const Type& type) {
  return std::isfinite(number) &&
         (type.excludes_least ? number > type.least : number >= type.least) &&
         (type.excludes_most ? number < type.most : number <= type.most);
}

std::optional<Json> conform_scalar(const Json& value, const Type& type) {
  const auto* text = value.get_ptr<const std::string*>();
  if (type.form == Form::kInteger) {
    const auto integer = as_integer(value);
    if (integer && in_range(static_cast<double>(*integer), type)) return *integer;
  } else if (type.form == Form::kNumber) {
    const auto number = as_number(value);
    if (number && in_range(*number, type)) return *number;
  } else if (type.form == Form::kText) {
    if (text != nullptr) return value;
    if (value.is_number_integer()) return describe_json(value);
  } else if (text != nullptr) {
    std::string word = canonical_word(*text);
    if (contains(type.choices, word)) return word;
    if (type.form == Form::kFlag && (word == "true" || word == "false")) return word == "true";
  } else if (type.form == Form::kFlag ? value.is_boolean()
                                      : type.form == Form::kNull && value.is_null()) {
    return value;
  }
  return std::nullopt;
}

bool is_container(const Type& type) {
  return type.form == Form::kList || type.form == Form::kOneOrMore || type.form == Form::kObject ||
         type.form == Form::kMap;
}

bool has_shape_of(const Json& value, const Type& container) {
  const bool keyed = container.form == Form::kObject || container.form == Form::kMap;
  return keyed ? value.is_object() : value.is_array();
}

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

// "an integer from 1 to 8"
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

[[noreturn]] void refuse(const Json& value, const Type& type, const std::string& path) {
  const std::string place = path.empty() ? "the scenario" : path;
  const auto* text = value.get_ptr<const std::string*>();
  if (text != nullptr && type.form == Form::kChoice) {
    throw InputError(fmt::format("{}: unknown value {}; {}", place, in_quotes(*text),
                                 suggestion(*text, type.choices)));
  }
  std::string message =
      fmt::format("{} is {}, but must be {}", place, describe_json(value), describe(type));
  for (const Type& part : type.parts) {
    const auto meant = text != nullptr ? likely_meant(*text, part.choices) : std::nullopt;
    if (meant) message += fmt::format("; did you mean {}?", in_quotes(*meant));
  }
  throw InputError(message);
}

Words key_names(const Type& object) {
  Words names;
  for (const Key& key : object.keys) names.push_back(key.name);
  return names;
}

// A key that is spelled right may only be in the wrong section.
std::string hint(const std::string& name, const Type& object) {
  const Words known = key_names(object);
  if (likely_meant(name, known)) return suggestion(name, known);
  for (const Key& section : scenario_type().keys) {
    if (!contains(key_names(section.type), name)) continue;
    return fmt::format("did you mean {}?", in_quotes(child_path(section.name, name)));
  }
  return suggestion(name, known);
}

const Type& type_of(const std::string& name, const Type& object, const std::string& path) {
  for (const Key& key : object.keys) {
    if (key.name == name) return key.type;
  }
  throw InputError(fmt::format("{}: unknown key; {}", child_path(path, name), hint(name, object)));
}

Json conform_either(const Json& value, const Type& type, const std::string& path) {
  for (const Type& part : type.parts) {
    if (is_container(part)) {
      const bool lone_item = part.form == Form::kOneOrMore && conform_scalar(value, part.parts[0]);
      if (has_shape_of(value, part) || lone_item) return conform(value, part, path);
    } else if (auto scalar = conform_scalar(value, part)) {
      return std::move(*scalar);
    }
  }
  refuse(value, type, path);
}

Json conform_list(const Json& items, const Type& type, const std::string& path) {
  if (!in_range(static_cast<double>(items.size()), type)) refuse(items, type, path);
  const Type& part = type.parts[0];
  Json::array_t result;
  result.reserve(items.size());
  for (const Json& item : items) {
    // Lists of ranks are long, and a path costs more than the check.
    auto rank = part.form == Form::kInteger ? conform_scalar(item, part) : std::nullopt;
    result.push_back(rank ? std::move(*rank) : conform(item, part, item_path(path, result.size())));
  }
  return result;
}

Json conform_object(const Json& object, const Type& type, const std::string& path) {
  Json::object_t conformed;  // appended to, as a search for each key of a large map takes long
  conformed.reserve(object.size());
  for (const auto& [key, value] : object.items()) {
    require_short("the key", key);
    const Type& expected = type.form == Form::kMap ? type.parts[0] : type_of(key, type, path);
    conformed.emplace_back(key, conform(value, expected, child_path(path, key)));
  }
  for (const Key& key : type.keys) {
    if (!key.required || object.contains(key.name)) continue;
    throw InputError(child_path(path, key.name) + " is missing");
  }
  return conformed;
}

}  // namespace

Json conform(const Json& value, const Type& type, const std::string& path) {
  if (type.form == Form::kEither) return conform_either(value, type, path);
  if (!is_container(type)) {
    if (auto scalar = conform_scalar(value, type)) return std::move(*scalar);
  } else if (has_shape_of(value, type)) {
    return value.is_object() ? conform_object(value, type, path) : conform_list(value, type, path);
  } else if (type.form == Form::kOneOrMore) {
    return Json::array({conform(value, type.parts[0], path)});
  }
  refuse(value, type, path);
}

}  // namespace shardcheck
