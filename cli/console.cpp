#include "cli/console.h"

#include <fmt/core.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdlib>

#include "cli/text.h"

namespace shardcheck::cli {
namespace {

std::string_view environment(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): nothing sets variables
  return value != nullptr ? value : "";
}

}  // namespace

Console::Console(std::FILE* stream)
    : stream_(stream),
      terminal_(isatty(fileno(stream)) != 0 && environment("TERM") != "dumb"),
      colour_(terminal_ && environment("NO_COLOR").empty()) {}

std::string Console::styled(Style style, std::string_view text) const {
  constexpr std::array kCodes{"1", "1;32", "1;31", "1;33"};
  if (!colour_) return printable(text);
  return fmt::format("\x1b[{}m{}\x1b[0m", kCodes[static_cast<std::size_t>(style)], printable(text));
}

void Console::write(std::string_view text) {
  if (error_ || text.empty()) return;
  if (std::fwrite(text.data(), 1, text.size(), stream_) != text.size() ||
      std::fflush(stream_) != 0) {
    error_ = {errno, std::generic_category()};
  }
}

void Console::complain(std::string_view message) {
  write(fmt::format("{} {}\n", styled(Style::kBad, "error:"), printable(message)));
}

}  // namespace shardcheck::cli
