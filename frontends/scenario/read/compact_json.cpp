#include "frontends/scenario/read/compact_json.h"

#include <fmt/core.h>

#include "base/json.h"
#include "base/spelling.h"

namespace shardcheck {
namespace {

constexpr std::size_t kLineWidth = 100;

// The text of each item or member. `write` is given a value and the width of its label.
template <class Write>
Words parts_of(const Value& container, Write write) {
  Words parts;
  if (const auto* list = container.get_if<Value::List>()) {
    for (const Value& item : *list) parts.push_back(write(item, 0));
  } else {
    for (const Member& member : *container.get_if<Value::Object>()) {
      const std::string label = inline_json(member.key) + ": ";
      parts.push_back(label + write(member.value, label.size()));
    }
  }
  return parts;
}

// Empty for a scalar.
std::string_view brackets_of(const Value& value) {
  if (value.get_if<Value::List>() != nullptr) return "[]";
  return value.get_if<Value::Object>() != nullptr ? "{}" : "";
}

// `column` is where the value starts on its line.
std::string lay_out(const Value& value, const std::string& indent, std::size_t column) {
  std::string line = inline_json(value);
  const std::string_view ends = brackets_of(value);
  if (ends.empty() || line == ends || column + line.size() < kLineWidth) return line;
  const auto* list = value.get_if<Value::List>();
  if (list != nullptr && list->front().get_if<std::int64_t>() != nullptr) return line;
  const std::string inner = indent + "  ";
  const Words parts = parts_of(value, [&inner](const Value& part, std::size_t label) {
    return lay_out(part, inner, inner.size() + label);
  });
  return fmt::format("{}\n{}{}\n{}{}", ends[0], inner, join(parts, ",\n" + inner), indent, ends[1]);
}

}  // namespace

std::string compact_json(const Value& document) { return lay_out(document, "", kLineWidth) + "\n"; }

std::string inline_json(const Value& value) {
  if (const auto* integer = value.get_if<std::int64_t>()) return std::to_string(*integer);
  const std::string_view ends = brackets_of(value);
  if (ends.empty()) return std::string(trim(format_json(value)));
  const auto write = [](const Value& part, std::size_t /*label*/) { return inline_json(part); };
  return ends[0] + join(parts_of(value, write)) + ends[1];
}

}  // namespace shardcheck
