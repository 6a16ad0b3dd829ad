#include "config/write_program.h"

#include <fmt/core.h>

#include "config/json.h"
#include "config/size_limits.h"
#include "config/spelling.h"

namespace shardcheck {
namespace {

std::string json_string(std::string_view text) {
  std::string json = format_json(Value(text));
  json.pop_back();  // the final newline
  return json;
}

std::string json_list(const std::vector<std::int64_t>& numbers) {
  Words items;
  for (const std::int64_t number : numbers) items.push_back(std::to_string(number));
  return "[" + join(items) + "]";
}

std::string json_list(const Ranks& ranks) {
  std::vector<std::int64_t> numbers;
  for (const GlobalRank rank : ranks) numbers.push_back(rank.value);
  return json_list(numbers);
}

// An object on one line.
class InlineObject {
 public:
  void add_json(std::string_view key, const std::string& json) {
    members_.push_back(fmt::format("{}: {}", json_string(key), json));
  }
  void add(std::string_view key, std::string_view text) { add_json(key, json_string(text)); }
  void add(std::string_view key, std::int64_t number) { add_json(key, std::to_string(number)); }
  std::string text() const { return "{" + join(members_) + "}"; }

 private:
  Words members_;
};

void add_call(const Program& program, const ProgramCall& call, InlineObject& object) {
  object.add("op", name_of(call.op));
  if (call.group >= 0) object.add("group", program.groups[call.group].name());
  if (has_root(call.op)) object.add("root", call.peer.value);
  if (is_transfer(call.op)) object.add("peer", call.peer.value);
  if (!call.send_counts.empty()) {
    object.add_json("send_counts", json_list(call.send_counts));
    object.add_json("recv_counts", json_list(call.recv_counts));
  } else if (call.op != Op::kBarrier) {
    object.add("count", call.count);
  }
  if (call.dtype != DType::kFp32) object.add("dtype", name_of(call.dtype));
  if (call.reduce_op != ReduceOp::kSum) object.add("reduce_op", name_of(call.reduce_op));
}

void add_batch(const Program& program, const ProgramLine& line, InlineObject& object) {
  Words calls;
  for (const ProgramCall& call : line.calls) {
    InlineObject member;
    add_call(program, call, member);
    calls.push_back(member.text());
  }
  object.add("op", "batch");
  object.add_json("calls", "[" + join(calls) + "]");
}

std::string line_text(const Program& program, const ProgramLine& line) {
  constexpr std::array kOpOfKind{"", "wait", "read", "write", "fail"};
  InlineObject object;
  const bool everyone = std::ssize(line.ranks) == program.world_size;
  object.add_json("ranks", everyone ? json_string("all") : json_list(line.ranks));
  if (line.kind != LineKind::kCalls) {
    object.add("op", kOpOfKind[static_cast<std::size_t>(line.kind)]);
  } else if (line.batch) {
    add_batch(program, line, object);
  } else {
    add_call(program, line.calls.front(), object);
  }
  const char* handle_key = line.kind == LineKind::kCalls ? "async" : "handle";
  if (!line.handle.empty()) object.add(handle_key, line.handle);
  if (line.kind == LineKind::kFail) object.add("message", line.message);
  if (line.step > 0) object.add("step", line.step);
  if (!line.site.empty()) object.add("site", line.site);
  return object.text();
}

std::string block(char open, const Words& rows, char close) {
  if (rows.empty()) return {open, close};
  return fmt::format("{}\n    {}\n  {}", open, join(rows, ",\n    "), close);
}

}  // namespace

std::string program_scenario_text(const Program& program, const std::string& name,
                                  const Finding* expected) {
  Words keys{fmt::format(R"("version": {})", kScenarioVersion), R"("name": )" + json_string(name),
             fmt::format(R"("world_size": {})", program.world_size)};
  Words groups;
  for (const Group& group : program.groups) {
    groups.push_back(json_string(group.name()) + ": " + json_list(group.members()));
  }
  if (!groups.empty()) keys.push_back(R"("groups": )" + block('{', groups, '}'));
  Words lines;
  for (const ProgramLine& line : program.lines) lines.push_back(line_text(program, line));
  keys.push_back(R"("program": )" + block('[', lines, ']'));
  if (expected != nullptr) {
    InlineObject expect;
    expect.add("kind", name_of(expected->kind));
    if (!expected->culprits.empty()) expect.add_json("culprits", json_list(expected->culprits));
    keys.push_back(R"("expect": )" + expect.text());
  }
  return "{\n  " + join(keys, ",\n  ") + "\n}\n";
}

}  // namespace shardcheck
