// The histories of one launch on disk: a folder with a file rank-N.trace for each rank.
#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "core/job/parallel.h"
#include "core/record/history.h"

namespace shardcheck {

constexpr std::string_view kTraceMagic = "shardcheck trace";  // how every trace file starts
constexpr std::uint32_t kTraceVersion = 2;                    // the one written; 1 is read too

struct Traces {
  std::vector<History> histories;    // by rank
  std::optional<Parallel> parallel;  // from which to make the Mesh; none for a program
};

// Creates `folder`, and removes the traces of any earlier run from it. `parallel` may be null.
// Throws CannotRun.
void write_traces(const std::filesystem::path& folder, std::span<const History> histories,
                  const Parallel* parallel);

bool holds_traces(const std::filesystem::path& folder);

// Throws InputError, naming the file, if a rank's trace is missing, cut short, corrupt, of a newer
// format or of another run.
Traces read_traces(const std::filesystem::path& folder);

}  // namespace shardcheck
