#include "base/text_file.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <memory>
#include <system_error>

#include "base/errors.h"

namespace shardcheck {
namespace {

struct FileCloser {
  void operator()(std::FILE* file) const { std::fclose(file); }
};

void append_utf8(std::string& text, char32_t code) {
  constexpr std::array<char32_t, 4> kLeadBits{0x00, 0xC0, 0xE0, 0xF0};
  int trailing = 0;
  for (const char32_t first_longer : {0x80, 0x800, 0x10000})
    trailing += code >= first_longer ? 1 : 0;
  text += static_cast<char>(kLeadBits[trailing] | code >> (6 * trailing));
  while (trailing-- > 0) text += static_cast<char>(0x80 | (code >> (6 * trailing) & 0x3F));
}

std::string from_utf16(std::string_view bytes, bool big_endian) {
  const auto take_unit = [&]() -> char32_t {
    if (bytes.size() < 2) throw InputError("the UTF-16 text ends in the middle of a character");
    const char32_t high = static_cast<unsigned char>(bytes[big_endian ? 0 : 1]);
    const char32_t low = static_cast<unsigned char>(bytes[big_endian ? 1 : 0]);
    bytes.remove_prefix(2);
    return high << 8 | low;
  };
  std::string text;
  while (!bytes.empty()) {
    char32_t code = take_unit();
    if ((code & 0xFC00) == 0xD800) {
      const char32_t second = take_unit();
      if ((second & 0xFC00) != 0xDC00) throw InputError("the UTF-16 text has a broken character");
      code = 0x10000 + ((code & 0x3FF) << 10 | (second & 0x3FF));
    }
    append_utf8(text, code);
  }
  return text;
}

std::string to_utf8(std::string_view bytes) {
  if (bytes.size() < 2) return std::string(bytes);
  // Without a mark, the zero half of the first character gives UTF-16 away.
  if (bytes.starts_with("\xFF\xFE") || bytes[1] == '\0') return from_utf16(bytes, false);
  if (bytes.starts_with("\xFE\xFF") || bytes[0] == '\0') return from_utf16(bytes, true);
  return std::string(bytes);
}

// Text pasted from a README or a chat keeps its fences. They become blank, so line numbers hold.
void blank_markdown_fences(std::string& text) {
  for (std::size_t start = 0; start < text.size();) {
    const std::size_t length = std::min(text.find_first_of("\r\n", start), text.size()) - start;
    if (text.compare(start, 3, "```") == 0) text.replace(start, length, length, ' ');
    start += length + 1;
  }
}

}  // namespace

std::string read_input_file(const std::filesystem::path& path) {
  const std::unique_ptr<std::FILE, FileCloser> file(std::fopen(path.c_str(), "rb"));
  std::string bytes;
  std::array<char, 1 << 14> block{};
  while (file && std::feof(file.get()) == 0 && std::ferror(file.get()) == 0) {
    bytes.append(block.data(), std::fread(block.data(), 1, block.size(), file.get()));
    if (bytes.size() > kMaxFileBytes) {
      throw InputError(fmt::format("{}: the file is larger than the limit of {} MiB", path.string(),
                                   kMaxFileBytes >> 20));
    }
  }
  if (file && std::ferror(file.get()) == 0) return bytes;
  const std::string reason = std::generic_category().message(errno);
  throw InputError(fmt::format("{}: cannot read the file: {}", path.string(), reason));
}

std::string decode_text(std::string_view bytes) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  std::string text = to_utf8(bytes);
  if (text.starts_with(kByteOrderMark)) text.erase(0, kByteOrderMark.size());
  if (text.find('\0') != std::string::npos) {
    throw InputError("this is not UTF-8 or UTF-16 text: it holds a zero byte");
  }
  blank_markdown_fences(text);
  return text;
}

}  // namespace shardcheck
