// Small pieces of terminal text.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/spelling.h"
#include "frontends/scenario/read/reader.h"

namespace shardcheck::cli {

// Control characters become \xNN, so that a file cannot drive the terminal or forge a line.
std::string printable(std::string_view text);

// "1 rank", "1,024 ranks".
std::string count_of(std::int64_t count, std::string_view noun);

// Indented, aligned and printable. A row's last cell does not widen its column.
std::string format_table(const std::vector<Words>& rows);

// `word` as a shell must be given it.
std::string shell_quote(const std::string& word);

// The shell command that runs a scenario as it was read.
std::string run_command_line(const std::string& file, const ReadOptions& options);

}  // namespace shardcheck::cli
