#include "base/text_file.h"

#include <fmt/core.h>
#include <rapidjson/encodedstream.h>
#include <rapidjson/memorystream.h>
#include <rapidjson/stringbuffer.h>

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

using rapidjson::kUTF16BE;
using rapidjson::kUTF16LE;
using rapidjson::kUTF8;
using rapidjson::MemoryStream;

// The library goes by the mark, or else by where the zeros are among the first four bytes.
rapidjson::UTFType encoding_of(std::string_view head, rapidjson::UTFType if_unsure) {
  const std::string start = std::string(head.substr(0, 4)) + "    ";
  MemoryStream bytes(start.data(), start.size());
  const rapidjson::AutoUTFInputStream<unsigned, MemoryStream> text(bytes, if_unsure);
  // What it takes for UTF-32 is a hole of zeros, which may follow the mark of UTF-16.
  if (text.GetType() == rapidjson::kUTF32LE && text.HasBOM()) return kUTF16LE;
  return text.GetType() < rapidjson::kUTF32LE ? text.GetType() : kUTF8;
}

template <class Utf16>
std::string transcode(const std::string& bytes) {
  if (bytes.size() % 2 != 0) throw InputError("the UTF-16 text ends in the middle of a character");
  MemoryStream source(bytes.c_str(), bytes.size() + 1);  // the stream reads ahead
  rapidjson::EncodedInputStream<Utf16, MemoryStream> wide(source);
  rapidjson::StringBuffer text;
  while (source.Tell() <= bytes.size()) {
    if (rapidjson::Transcoder<Utf16, rapidjson::UTF8<>>::Transcode(wide, text)) continue;
    throw InputError("the UTF-16 text has a broken character");
  }
  return {text.GetString(), text.GetSize()};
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

std::string to_utf8(std::string bytes) {
  // The library is unsure of UTF-16 with no mark whose second character is past Latin-1, as in a
  // comment in Chinese. The zero half of the first character gives it away.
  const std::size_t zero = bytes.substr(0, 2).find('\0');
  const auto encoding = encoding_of(bytes, zero == 0 ? kUTF16BE : (zero == 1 ? kUTF16LE : kUTF8));
  if (encoding == kUTF16LE) return transcode<rapidjson::UTF16LE<>>(bytes);
  if (encoding == kUTF16BE) return transcode<rapidjson::UTF16BE<>>(bytes);
  return bytes;
}

std::string with_plain_ascii(std::string piece, std::string_view head) {
  // A decoder would lose all that follows an odd hole, and UTF-8 that a later job appended.
  if (encoding_of(head, kUTF8) != kUTF8) {
    std::erase_if(piece, [](unsigned char byte) { return byte == 0 || byte >= 0xFE; });
  }
  return piece;
}

std::string decode_text(std::string_view bytes) {
  std::string text = to_utf8(std::string(bytes));
  if (text.starts_with(kByteOrderMark)) text.erase(0, kByteOrderMark.size());
  if (text.find('\0') != std::string::npos) {
    throw InputError("this is not UTF-8 or UTF-16 text: it holds a zero byte");
  }
  blank_markdown_fences(text);
  return text;
}

}  // namespace shardcheck
