#include "config/compact_json.h"

#include <fmt/core.h>

#include "config/json.h"
#include "config/spelling.h"

namespace shardcheck {
namespace {

constexpr std::size_t kLineWidth = 100;

std::string scalar_json(const Value& value) { return std::string(trim(format_json(value))); }

// `column` is where the value starts on its line.
std::string lay_out(const Value& value, const std::string& indent, std::size_t column) {
  const auto* list = value.get_if<Value::List>();
  const auto* object = value.get_if<Value::Object>();
  if (list == nullptr && object == nullptr) return scalar_json(value);
  const std::string inner = indent + "  ";
  Words parts;
  if (list != nullptr) {
    for (const Value& item : *list) parts.push_back(lay_out(item, inner, inner.size()));
  } else {
    for (const Member& member : *object) {
      const std::string label = scalar_json(member.key) + ": ";
      parts.push_back(label + lay_out(member.value, inner, inner.size() + label.size()));
    }
  }
  const std::string_view ends = list != nullptr ? "[]" : "{}";
  std::string line = ends[0] + join(parts) + ends[1];
  const bool fits = column + line.size() < kLineWidth && line.find('\n') == std::string::npos;
  if (parts.empty() || fits || (list != nullptr && list->front().get_if<std::int64_t>())) {
    return line;
  }
  return fmt::format("{}\n{}{}\n{}{}", ends[0], inner, join(parts, ",\n" + inner), indent, ends[1]);
}

}  // namespace

std::string compact_json(const Value& document) { return lay_out(document, "", kLineWidth) + "\n"; }

}  // namespace shardcheck
