#include "cli/text.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>

namespace shardcheck::cli {
namespace {

std::size_t width_of(std::string_view text) {
  return std::count_if(text.begin(), text.end(), [](char byte) { return (byte & 0xC0) != 0x80; });
}

std::string replace_all(std::string_view text, char letter, std::string_view replacement) {
  std::string result;
  for (const char& each : text) result += each == letter ? replacement : std::string_view(&each, 1);
  return result;
}

// The bytes of the printable UTF-8 character that `text` starts with; 0 if there is none.
std::size_t printable_length(std::string_view text) {
  const auto byte = [text](std::size_t at) {
    return at < text.size() ? static_cast<unsigned char>(text[at]) : 0;
  };
  if (byte(0) < 0x80) return byte(0) >= 0x20 && byte(0) != 0x7F ? 1 : 0;
  const bool is_c1_control = byte(0) == 0xC2 && byte(1) < 0xA0;
  if (byte(0) < 0xC2 || byte(0) > 0xF4 || is_c1_control) return 0;
  const std::size_t length = 2 + (byte(0) >= 0xE0 ? 1 : 0) + (byte(0) >= 0xF0 ? 1 : 0);
  for (std::size_t at = 1; at < length; ++at) {
    if ((byte(at) & 0xC0) != 0x80) return 0;
  }
  return length;
}

}  // namespace

std::string printable(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const std::size_t length = printable_length(text);
    result += length > 0 ? std::string(text.substr(0, length))
                         : fmt::format("\\x{:02x}", static_cast<unsigned char>(text[0]));
    text.remove_prefix(std::max<std::size_t>(length, 1));
  }
  return result;
}

std::string count_of(std::int64_t count, std::string_view noun) {
  std::string digits = std::to_string(count);
  for (auto at = std::ssize(digits) - 3; at > 0; at -= 3) digits.insert(at, ",");
  const bool hisses = noun.ends_with("ch") || noun.ends_with("sh");
  return fmt::format("{} {}{}{}", digits, noun, count != 1 && hisses ? "e" : "",
                     count != 1 ? "s" : "");
}

std::string format_table(const std::vector<Words>& rows) {
  constexpr std::size_t kWidest = 48;  // one long cell should not push every row aside
  std::vector<std::size_t> widths;
  for (const Words& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (std::size_t column = 0; column + 1 < row.size(); ++column) {
      const std::size_t width = width_of(printable(row[column]));
      if (width <= kWidest) widths[column] = std::max(widths[column], width);
    }
  }
  std::string text;
  for (const Words& row : rows) {
    std::string line;
    for (std::size_t column = 0; column < row.size(); ++column) {
      const std::string cell = printable(row[column]);
      line +=
          "  " + cell + std::string(widths[column] - std::min(widths[column], width_of(cell)), ' ');
    }
    text += line.substr(0, line.find_last_not_of(' ') + 1) + "\n";
  }
  return text;
}

std::string shell_quote(const std::string& word) {
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 ||
           std::string_view("_-+=./,:@%").find(static_cast<char>(letter)) != std::string_view::npos;
  };
  if (!word.empty() && std::all_of(word.begin(), word.end(), is_plain)) return word;
  if (printable(word) == word) return fmt::format("'{}'", replace_all(word, '\'', R"('\'')"));
  return fmt::format("$'{}'",
                     printable(replace_all(replace_all(word, '\\', R"(\\)"), '\'', R"(\')")));
}

std::string run_command_line(const std::string& file, const ReadOptions& options) {
  std::string command = "shardcheck run " + shell_quote(file.starts_with('-') ? "./" + file : file);
  for (const std::string& assignment : options.overrides)
    command += " --set " + shell_quote(assignment);
  return options.no_faults ? command + " --no-faults" : command;
}

}  // namespace shardcheck::cli
