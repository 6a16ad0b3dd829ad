#include "frontends/scenario/read/writer.h"

#include <fmt/core.h>

#include "base/spelling.h"
#include "core/comm/rank_json.h"
#include "frontends/scenario/read/size_limits.h"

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

// On one line, however long, with no newline.
std::string inline_json(const Json& value) {
  if (value.is_number_integer()) return std::to_string(value.get<std::int64_t>());
  if (value.is_primitive()) return minified_json(value);
  const std::string_view ends = brackets_of(value);
  const auto write = [](const Json& part, std::size_t /*label*/) { return inline_json(part); };
  return ends[0] + join(parts_of(value, write)) + ends[1];
}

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

void add_call(const Program& program, const ProgramCall& call, Json& object) {
  object["op"] = name_of(call.op);
  if (call.group >= 0) object["group"] = program.groups[call.group].name();
  if (has_root(call.op)) object["root"] = call.peer.value;
  if (is_transfer(call.op)) object["peer"] = call.peer.value;
  if (!call.send_counts.empty()) {
    object["send_counts"] = call.send_counts;
    object["recv_counts"] = call.recv_counts;
  } else if (call.op != Op::kBarrier) {
    object["count"] = call.count;
  }
  if (call.dtype != DType::kFp32) object["dtype"] = name_of(call.dtype);
  if (call.reduce_op != ReduceOp::kSum) object["reduce_op"] = name_of(call.reduce_op);
}

std::string line_text(const Program& program, const ProgramLine& line) {
  constexpr std::array kOpOfKind{"", "wait", "read", "write", "fail"};
  const bool everyone = std::ssize(line.ranks) == program.world_size;
  Json object{{"ranks", everyone ? Json("all") : Json(line.ranks)}};
  if (line.kind != LineKind::kCalls) {
    object["op"] = kOpOfKind[static_cast<std::size_t>(line.kind)];
  } else if (line.batch) {
    object["op"] = "batch";
    Json& calls = object["calls"] = Json::array();
    for (const ProgramCall& call : line.calls) add_call(program, call, calls.emplace_back());
  } else {
    add_call(program, line.calls.front(), object);
  }
  const char* handle_key = line.kind == LineKind::kCalls ? "async" : "handle";
  if (!line.handle.empty()) object[handle_key] = line.handle;
  if (line.kind == LineKind::kFail) object["message"] = line.message;
  if (line.step > 0) object["step"] = line.step;
  if (!line.site.empty()) object["site"] = line.site;
  return inline_json(object);
}

std::string block(char open, const Words& rows, char close) {
  if (rows.empty()) return {open, close};
  return fmt::format("{}\n    {}\n  {}", open, join(rows, ",\n    "), close);
}

}  // namespace

std::string compact_json(const Json& document) { return lay_out(document, "", kLineWidth) + "\n"; }

std::string program_scenario_text(const Program& program, const std::string& name,
                                  const Finding* expected) {
  Words keys{fmt::format(R"("version": {})", kScenarioVersion), R"("name": )" + inline_json(name),
             fmt::format(R"("world_size": {})", program.world_size)};
  Words groups;
  for (const Group& group : program.groups) {
    groups.push_back(inline_json(group.name()) + ": " + inline_json(group.members()));
  }
  if (!groups.empty()) keys.push_back(R"("groups": )" + block('{', groups, '}'));
  Words lines;
  for (const ProgramLine& line : program.lines) lines.push_back(line_text(program, line));
  keys.push_back(R"("program": )" + block('[', lines, ']'));
  if (expected != nullptr) {
    Json expect{{"kind", name_of(expected->kind)}};
    if (!expected->culprits.empty()) expect["culprits"] = expected->culprits;
    keys.push_back(R"("expect": )" + inline_json(expect));
  }
  return "{\n  " + join(keys, ",\n  ") + "\n}\n";
}

}  // namespace shardcheck
