#include "frontends/scenario/read/overrides.h"

#include <fmt/core.h>

#include <span>

#include "base/errors.h"
#include "base/spelling.h"

namespace shardcheck {
namespace {

Json parse_value(std::string_view text) {
  try {
    return parse_json(std::string(text));
  } catch (const InputError&) {
    if (text.starts_with('[') || text.starts_with('{')) throw;
    return text;
  }
}

void assign(Json& target, std::span<const std::string> keys, const Json& value);

// The index just past the end adds an item.
void assign_item(Json& list, std::span<const std::string> keys, const Json& value) {
  const std::optional<std::size_t> index = parse_number<std::size_t>(keys[0]);
  if (!index || *index > list.size() || (*index == list.size() && value.is_null())) {
    throw InputError(fmt::format("a list of {} has no item {}", list.size(), keys[0]));
  }
  if (keys.size() == 1 && value.is_null()) return list.erase(*index);
  assign(list[*index], keys.subspan(1), value);
}

void assign(Json& target, std::span<const std::string> keys, const Json& value) {
  if (keys.empty()) {
    target = value;
    return;
  }
  if (target.is_null())
    target = parse_number<std::size_t>(keys[0]) ? Json::array() : Json::object();
  if (target.is_array()) return assign_item(target, keys, value);
  if (!target.is_object()) {
    throw InputError(fmt::format("{} has no key {}", describe_json(target), in_quotes(keys[0])));
  }
  if (value.is_null() && (keys.size() == 1 || !target.contains(keys[0]))) {
    target.erase(keys[0]);
  } else {
    assign(target[keys[0]], keys.subspan(1), value);
  }
}

}  // namespace

void apply_override(Json& document, const std::string& assignment) {
  try {
    const std::size_t equals = assignment.find('=');
    const Words keys = split(std::string_view(assignment).substr(0, equals), ".[]");
    if (equals == std::string::npos || keys.empty() || keys.size() > kMaxNesting) {
      throw InputError("expected KEY=VALUE, such as parallel.tp=4");
    }
    assign(document, keys, parse_value(trim(std::string_view(assignment).substr(equals + 1))));
  } catch (const InputError& error) {
    throw InputError(fmt::format("--set {}: {}", in_quotes(assignment), error.what()));
  }
}

}  // namespace shardcheck
