#include "frontends/dumps/dump_entry.h"

#include <fmt/core.h>

#include "base/spelling.h"
#include "frontends/dumps/limits.h"
#include "frontends/dumps/scan.h"

namespace shardcheck::traces {
namespace {

std::string_view short_text(Datum datum) { return datum.text().substr(0, kLongestName); }

[[noreturn]] void refuse_key(std::string_view key, std::string_view problem) {
  throw InputError(fmt::format("{} {}", key, problem));
}

std::uint32_t read_sequence(Datum datum) {
  constexpr std::string_view kKey = "collective_seq_id";
  const std::optional<std::int64_t> number = read_integer(datum, kKey);
  if (!number) refuse_key(kKey, "is missing; dumps of PyTorch 2.4 and later have it");
  if (*number < 0 || *number > kMostSequence) {
    refuse_key(kKey, fmt::format("is {}, outside 0 to {}", *number, kMostSequence));
  }
  return *number;
}

bool read_flag(Datum datum, std::string_view key) {
  if (datum.kind != Datum::Kind::kInteger && datum.kind != Datum::Kind::kNone) {
    refuse_key(key, "must be true or false");
  }
  return datum.number != 0;
}

}  // namespace

Datum read_list(Datum datum, std::string_view key) {
  if (datum.kind != Datum::Kind::kList && datum.kind != Datum::Kind::kNone) {
    refuse_key(key, "must be a list");
  }
  return datum;
}

std::optional<std::int64_t> read_integer(Datum datum, std::string_view key) {
  if (datum.kind == Datum::Kind::kInteger) return datum.number;
  if (datum.kind == Datum::Kind::kNone) return std::nullopt;
  const auto number = parse_number<std::int64_t>(short_text(datum));
  if (!number) refuse_key(key, "must be an integer");
  return number;
}

DumpEntry read_entry(Tree& tree, Datum map) {
  if (map.kind != Datum::Kind::kMap) throw InputError("an entry must be a dict");
  DumpEntry entry;
  Datum sequence;
  Datum group;
  const std::span<const Datum> pairs = tree.items(map, Datum::Kind::kMap);
  for (std::size_t index = 0; index < pairs.size(); index += 2) {
    const std::string_view key = pairs[index].text();
    const Datum value = pairs[index + 1];
    if (key == "record_id") entry.record_id = read_integer(value, key);
    if (key == "pg_id") entry.local_id = read_integer(value, key);
    if (key == "collective_seq_id") sequence = value;
    if (key == "p2p_seq_id") entry.transfer_sequence = read_integer(value, key).value_or(0);
    if (key == "op_id") entry.operation_id = read_integer(value, key).value_or(0);
    if (key == "process_group") group = value;
    if (key == "profiling_name") entry.name = short_text(value);
    if (key == "state") entry.state = short_text(value);
    if (key == "retired") entry.retired = read_flag(value, key);
    if (key == "input_sizes") entry.input_sizes = read_list(value, key);
    if (key == "output_sizes") entry.output_sizes = read_list(value, key);
    if (key == "input_dtypes") entry.input_types = read_list(value, key);
    if (key == "frames") entry.frames = value;
  }
  entry.sequence = read_sequence(sequence);
  if (entry.name.empty()) refuse_key("profiling_name", "is missing");
  if (entry.state != "scheduled" && entry.state != "started" && entry.state != "completed") {
    refuse_key("state", "must be scheduled, started or completed");
  }
  const std::span<const Datum> names = tree.items(group);
  if (names.empty() || names[0].kind != Datum::Kind::kText) {
    refuse_key("process_group", "must be a name and a description");
  }
  entry.group = short_text(names[0]);
  if (names.size() > 1) entry.group_description = short_text(names[1]);
  return entry;
}

std::int64_t count_elements(Tree& tree, Datum shapes) {
  const auto refuse = [] {
    refuse_key("a shape", fmt::format("is negative or past {} elements, the limit", kMostElements));
  };
  std::int64_t total = 0;
  for (const Datum shape : tree.items(shapes)) {
    std::int64_t elements = 1;
    for (const Datum extent : tree.items(read_list(shape, "a shape"))) {
      const std::int64_t size = read_integer(extent, "a size").value_or(-1);
      if (size < 0 || __builtin_mul_overflow(elements, size, &elements)) refuse();
    }
    if (elements > kMostElements - total) refuse();
    total += elements;
  }
  return total;
}

std::optional<std::string> user_line(Tree& tree, Datum frame) {
  std::string_view file = tree.find(frame, "filename").text();
  if (file.size() > kLongestName) file.remove_prefix(file.size() - kLongestName);
  const bool library = mentions(file, "/torch/") || file.starts_with("torch/") ||
                       file.ends_with("/typing_extensions.py") || file.starts_with("<frozen");
  if (library || file.empty() || file == "??") return std::nullopt;
  return fmt::format("{}:{}", file, read_integer(tree.find(frame, "line"), "line").value_or(0));
}

std::string describe_stack(Tree& tree, Datum frames) {
  constexpr int kMostFrames = 4;
  std::string text;
  int shown = 0;
  for (const Datum frame : tree.items(frames)) {
    const std::optional<std::string> line = user_line(tree, frame);
    if (!line) continue;
    text += fmt::format("{}{} in {}", shown == 0 ? "" : ", from ", *line,
                        short_text(tree.find(frame, "name")));
    if (++shown == kMostFrames) break;
  }
  return text;
}

}  // namespace shardcheck::traces
