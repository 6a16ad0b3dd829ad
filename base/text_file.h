// Text files as editors save them. Nothing else knows of encodings.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace shardcheck {

constexpr int kMaxFileBytes = 16 << 20;
constexpr std::string_view kByteOrderMark = "\uFEFF";

// The bytes of a file or pipe. Throws InputError, naming it, if it is unreadable or too large.
std::string read_input_file(const std::filesystem::path& path);

// Converts UTF-16, with or without a byte-order mark, and leaves any other bytes as they are.
// Throws InputError.
std::string to_utf8(std::string bytes);

// For a reader of ASCII alone: any piece of the file that starts with `head`, however damaged,
// with one byte for each ASCII character.
std::string with_plain_ascii(std::string piece, std::string_view head);

// For what people write: UTF-8 with no mark, zero byte or Markdown fence. Throws InputError.
std::string decode_text(std::string_view bytes);

}  // namespace shardcheck
