// Reads the words of a shell script, with their quotes resolved and their variables expanded.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "frontends/scenario/import/shell/variables.h"

namespace shardcheck::shell {

class Scanner {
 public:
  // `reached` says whether what is being read runs, since an expansion can assign.
  Scanner(std::string_view text, Variables& variables, std::function<Truth()> reached)
      : rest_(text), variables_(variables), reached_(std::move(reached)) {}

  // Lets `read` read `text`, which begins on `line`, and then goes on where it was.
  void digress(std::string_view text, int line, const std::function<void()>& read);

  int line() const { return line_; }
  std::string_view rest() const { return rest_; }
  // Consumes `text` if it comes next.
  bool take(std::string_view text);
  // The text before the first of `stops`, as it stands.
  std::string_view take_until(std::string_view stops);
  // Blanks, continuations and a comment, but not the line's end.
  void skip_blanks();
  void skip_blank_lines();
  // The name before `=` or `+=`, if an assignment comes next; else empty.
  std::string_view assigned_name() const;

  // Empty at an operator, which it leaves.
  std::string word();
  // All the rest, as in a here-document.
  std::string expand_rest();
  // After "((", the value of the expression.
  std::string arithmetic(int depth = 0);
  std::string value_of(const std::string& name);
  // Counts one more use of `text`, which comes from `what`, against the limit on expansion.
  void count_expansion(std::string_view text, std::string_view what);

  // Throws InputError, naming the line.
  [[noreturn]] void fail(std::string_view cause, int line) const;

 private:
  std::string_view advance(std::size_t count);
  std::string expand_until(std::string_view stops, bool quoted, int depth);
  std::string expansion(int depth);
  std::string scalar(const std::string& name);
  std::string braces(int depth);
  std::string skip_command(int depth);
  void close(std::string_view closer, int opened_on);

  std::string_view rest_;
  Variables& variables_;
  std::function<Truth()> reached_;
  int line_ = 1;
  int digressions_ = 0;
  std::size_t expanded_bytes_ = 0;
};

}  // namespace shardcheck::shell
