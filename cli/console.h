// Standard output or standard error.
#pragma once

#include <cstdint>
#include <cstdio>
#include <string>
#include <string_view>
#include <system_error>

namespace shardcheck::cli {

enum class Style : std::uint8_t { kBold, kGood, kBad, kWarning };

class Console {
 public:
  explicit Console(std::FILE* stream);

  // A terminal that understands escape sequences.
  bool is_terminal() const { return terminal_; }
  // `text` made printable, and in colour if that is wanted here.
  std::string styled(Style style, std::string_view text) const;

  // After a failure, which `error` keeps, nothing more is written.
  void write(std::string_view text);
  void complain(std::string_view message);
  std::error_code error() const { return error_; }

 private:
  std::FILE* stream_;
  bool terminal_;
  bool colour_;
  std::error_code error_;
};

}  // namespace shardcheck::cli
