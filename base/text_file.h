// Text files as editors save them.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace shardcheck {

constexpr int kMaxFileBytes = 16 << 20;

// The bytes of a file or pipe. Throws InputError, naming it, if it is unreadable or too large.
std::string read_input_file(const std::filesystem::path& path);

// UTF-8 or UTF-16, with or without a byte-order mark, as plain UTF-8 with no Markdown fences.
// Throws InputError.
std::string decode_text(std::string_view bytes);

}  // namespace shardcheck
