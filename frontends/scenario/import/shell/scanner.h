// Reads the words of a shell script, with their quotes resolved and their variables expanded.
#pragma once

#include <map>
#include <string>
#include <string_view>

namespace shardcheck::shell {

// An array is its items, joined by blanks.
using Variables = std::map<std::string, std::string>;

class Scanner {
 public:
  Scanner(std::string_view text, Variables& variables) : rest_(text), variables_(variables) {}

  int line() const { return line_; }
  std::string_view rest() const { return rest_; }
  // Consumes `text` if it comes next.
  bool take(std::string_view text);
  // The text before the first of `stops`, as it stands.
  std::string_view take_until(std::string_view stops);
  // Blanks, continuations and a comment, but not the line's end.
  void skip_blanks();
  // The name before `=` or `+=`, if an assignment comes next; else empty.
  std::string_view assigned_name() const;

  // Empty at an operator, which it leaves.
  std::string word();
  std::string value_of(const std::string& name);
  // Counts one more use of `text`, which comes from `what`, against the limit on expansion.
  void count_expansion(std::string_view text, std::string_view what);

  // Throws InputError, naming the line.
  [[noreturn]] void fail(std::string_view cause, int line) const;

 private:
  std::string_view advance(std::size_t count);
  std::string expand_until(std::string_view stops, bool quoted, int depth);
  std::string expansion(int depth);
  std::string braces(int depth);
  std::string arithmetic(int depth);
  std::string skip_command();
  void close(std::string_view closer, int opened_on);

  std::string_view rest_;
  Variables& variables_;
  int line_ = 1;
  std::size_t expanded_bytes_ = 0;
};

}  // namespace shardcheck::shell
