// The fields of one Flight Recorder entry.
#pragma once

#include <optional>

#include "frontends/dumps/tree.h"

namespace shardcheck::traces {

struct DumpEntry {
  std::optional<std::int64_t> record_id;
  std::optional<std::int64_t> local_id;
  std::uint32_t sequence = 0;  // of a transfer, that of the group's last collective
  std::int64_t transfer_sequence = 0;
  std::int64_t operation_id = 0;
  std::string_view group;
  std::string_view group_description;
  std::string_view name;  // "nccl:send 0->3"
  std::string_view state;
  bool retired = false;
  Datum input_sizes;
  Datum output_sizes;
  Datum input_types;
  Datum frames;
};

// These throw InputError, naming the key.
DumpEntry read_entry(Tree& tree, Datum map);
// JSON dumps write some integers as text.
std::optional<std::int64_t> read_integer(Datum datum, std::string_view key);
// None passes for an empty list.
Datum read_list(Datum datum, std::string_view key);
// The elements of all the shapes in a list.
std::int64_t count_elements(Tree& tree, Datum shapes);

// "train.py:31", or nothing for a frame inside PyTorch or its launchers.
std::optional<std::string> user_line(Tree& tree, Datum frame);
// "train.py:31 in run, from launch.py:8 in main"
std::string describe_stack(Tree& tree, Datum frames);

}  // namespace shardcheck::traces
