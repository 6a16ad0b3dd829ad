#include "frontends/scenario/read/compact_json.h"

#include <fmt/core.h>

#include "base/spelling.h"

namespace shardcheck {
namespace {

constexpr std::size_t kLineWidth = 100;

// The text of each item or member. `write` is given a value and the width of its label.
template <class Write>
Words parts_of(const Json& container, Write write) {
  Words parts;
  for (const auto& part : container.items()) {
    const std::string label = container.is_object() ? minified_json(part.key()) + ": " : "";
    parts.push_back(label + write(part.value(), label.size()));
  }
  return parts;
}

std::string_view brackets_of(const Json& container) { return container.is_array() ? "[]" : "{}"; }

// `column` is where the value starts on its line.
std::string lay_out(const Json& value, const std::string& indent, std::size_t column) {
  std::string line = inline_json(value);
  if (value.is_primitive() || value.empty() || column + line.size() < kLineWidth) return line;
  if (value.is_array() && value.front().is_number_integer()) return line;
  const std::string_view ends = brackets_of(value);
  const std::string inner = indent + "  ";
  const Words parts = parts_of(value, [&inner](const Json& part, std::size_t label) {
    return lay_out(part, inner, inner.size() + label);
  });
  return fmt::format("{}\n{}{}\n{}{}", ends[0], inner, join(parts, ",\n" + inner), indent, ends[1]);
}

}  // namespace

std::string compact_json(const Json& document) { return lay_out(document, "", kLineWidth) + "\n"; }

std::string inline_json(const Json& value) {
  if (value.is_number_integer()) return std::to_string(value.get<std::int64_t>());
  if (value.is_primitive()) return minified_json(value);
  const std::string_view ends = brackets_of(value);
  const auto write = [](const Json& part, std::size_t /*label*/) { return inline_json(part); };
  return ends[0] + join(parts_of(value, write)) + ends[1];
}

}  // namespace shardcheck
