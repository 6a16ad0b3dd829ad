#include "frontends/scenario/read/overrides.h"

#include <fmt/core.h>

#include <span>

#include "base/errors.h"
#include "base/json.h"
#include "base/spelling.h"
#include "frontends/scenario/read/size_limits.h"

namespace shardcheck {
namespace {

Value parse_value(std::string_view text) {
  try {
    return parse_json(std::string(text));
  } catch (const InputError&) {
    if (text.starts_with('[') || text.starts_with('{')) throw;
    return text;
  }
}

void assign(Value& target, std::span<const std::string> keys, const Value& value);

// The index just past the end adds an item.
void assign_item(Value::List& list, std::span<const std::string> keys, const Value& value) {
  const std::optional<std::size_t> index = parse_number<std::size_t>(keys[0]);
  if (!index || *index > list.size() || (*index == list.size() && value.is_null())) {
    throw InputError(fmt::format("a list of {} has no item {}", list.size(), keys[0]));
  }
  if (keys.size() == 1 && value.is_null()) {
    list.erase(list.begin() + static_cast<std::ptrdiff_t>(*index));
    return;
  }
  if (*index == list.size()) list.emplace_back();
  assign(list[*index], keys.subspan(1), value);
}

void assign(Value& target, std::span<const std::string> keys, const Value& value) {
  if (keys.empty()) {
    target = value;
    return;
  }
  if (target.is_null()) {
    target = parse_number<std::size_t>(keys[0]) ? Value(Value::List{}) : Value(Value::Object{});
  }
  if (auto* list = target.get_if<Value::List>()) return assign_item(*list, keys, value);
  if (target.get_if<Value::Object>() == nullptr) {
    throw InputError(fmt::format("{} has no key {}", target.describe(), in_quotes(keys[0])));
  }
  if (value.is_null() && (keys.size() == 1 || target.find(keys[0]) == nullptr))
    return target.erase(keys[0]);
  assign(target.member(keys[0]), keys.subspan(1), value);
}

}  // namespace

void apply_override(Value& document, const std::string& assignment) {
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
