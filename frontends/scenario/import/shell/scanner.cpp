#include "frontends/scenario/import/shell/scanner.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <cmath>
#include <utility>

#include "base/errors.h"
#include "base/json.h"
#include "base/spelling.h"
#include "frontends/scenario/import/shell/builtins.h"
#include "frontends/scenario/import/shell/unknown.h"
#include "frontends/scenario/read/size_limits.h"

namespace shardcheck::shell {
namespace {

std::string_view leading_name(std::string_view text) {
  const auto in_name = [](unsigned char letter) { return std::isalnum(letter) || letter == '_'; };
  return text.substr(0, std::ranges::find_if_not(text, in_name) - text.begin());
}

std::string item_of(const std::string& array, const std::string& index) {
  const Words items = split(array, " ");
  const std::size_t at = parse_number<std::size_t>(index).value_or(items.size());
  return at < items.size() ? items[at] : unknown_text("$(...)");
}

// The value of $((expression)), for integers with + - * / % and brackets. Anything else is unknown.
// In doubles, so that overflow and division by zero are values; NaN is what cannot be told.
struct Calculator {
  std::string result() {
    const double value = sum(0);
    if (trim(rest).empty() && std::abs(value) < 0x1p53) {
      return std::to_string(static_cast<std::int64_t>(value));
    }
    return unknown_text(cause.empty() ? "$((...))" : cause);
  }

  // The next character, if it is one of `choices`; else 0.
  char take(std::string_view choices) {
    while (rest.starts_with(' ') || rest.starts_with('\t')) rest.remove_prefix(1);
    if (rest.empty() || choices.find(rest[0]) == std::string_view::npos) return 0;
    const char taken = rest[0];
    rest.remove_prefix(1);
    return taken;
  }

  double sum(int depth) {
    double value = product(depth);
    while (const char sign = take("+-")) value += (sign == '+' ? 1 : -1) * product(depth);
    return value;
  }

  double product(int depth) {
    double value = factor(depth);
    while (const char sign = take("*/%")) {
      const double right = factor(depth);
      if (sign == '*') value *= right;
      if (sign == '/') value = std::trunc(value / right);
      if (sign == '%') value = std::fmod(value, right);
    }
    return value;
  }

  double factor(int depth) {
    if (depth > kMaxNesting) return NAN;
    if (take("-") != 0) return -factor(depth + 1);
    if (take("(") != 0) {
      const double value = sum(depth + 1);
      return take(")") != 0 ? value : NAN;
    }
    std::string token(leading_name(rest));
    rest.remove_prefix(token.size());
    if (token.empty()) return NAN;
    if (std::isdigit(static_cast<unsigned char>(token[0])) == 0) token = scanner.value_of(token);
    if (cause.empty()) cause = first_unknown(token);
    const std::optional<std::int64_t> number = parse_number<std::int64_t>(token);
    return number ? static_cast<double>(*number) : double{NAN};
  }

  std::string_view rest;
  Scanner& scanner;
  std::string cause = first_unknown(rest);
};

}  // namespace

void Scanner::fail(std::string_view cause, int line) const {
  throw InputError(fmt::format("line {}: {}", line, cause));
}

std::string_view Scanner::advance(std::size_t count) {
  const std::string_view taken = rest_.substr(0, count);
  line_ += static_cast<int>(std::ranges::count(taken, '\n'));
  rest_.remove_prefix(taken.size());
  return taken;
}

bool Scanner::take(std::string_view text) {
  return rest_.starts_with(text) && !advance(text.size()).empty();
}

std::string_view Scanner::take_until(std::string_view stops) {
  return advance(rest_.find_first_of(stops));
}

void Scanner::close(std::string_view closer, int opened_on) {
  if (!take(closer)) fail(fmt::format("the closing {} is missing", closer), opened_on);
}

void Scanner::skip_blanks() {
  while (take(" ") || take("\t") || take("\\\n")) {
  }
  if (rest_.starts_with('#')) take_until("\n");
}

void Scanner::skip_blank_lines() {
  do {
    skip_blanks();
  } while (take("\n"));
}

std::string_view Scanner::assigned_name() const {
  const std::string_view name = leading_name(rest_);
  const std::string_view after = rest_.substr(name.size());
  return after.starts_with('=') || after.starts_with("+=") ? name : "";
}

std::string Scanner::value_of(const std::string& name) {
  const std::string* value = variables_.find(name);
  if (value == nullptr) return unknown_text("$" + name);
  count_expansion(*value, "$" + name);
  return *value;
}

void Scanner::count_expansion(std::string_view text, std::string_view what) {
  expanded_bytes_ += text.size();
  if (expanded_bytes_ <= kMaxExpandedBytes) return;
  fail(fmt::format("with {}, variables expand to more than the limit of {} MiB", what,
                   kMaxExpandedBytes >> 20),
       line_);
}

void Scanner::digress(std::string_view text, int line, const std::function<void()>& read) {
  if (digressions_ == kMaxNesting) fail(nested_too_deep(), line_);
  count_expansion(text, "the functions, loops and strings that it runs");
  const std::pair place{std::exchange(rest_, text), std::exchange(line_, line)};
  ++digressions_;
  read();
  --digressions_;
  std::tie(rest_, line_) = place;
}

std::string Scanner::expand_rest() {
  std::string text;
  while (!rest_.empty()) {
    text += expand_until("\"", true, 0);
    text += advance(1);
  }
  return text;
}

std::string Scanner::word() { return expand_until(" \t\n;&|()<>", false, 0); }

std::string Scanner::expand_until(std::string_view stops, bool quoted, int depth) {
  if (depth > kMaxNesting) fail(nested_too_deep(), line_);
  std::string text;
  while (!rest_.empty() && stops.find(rest_[0]) == std::string_view::npos) {
    const int opened_on = line_;
    if (take("\\\n")) continue;
    if (take("$")) {
      text += expansion(depth + 1);
    } else if (take("`")) {
      take_until("`");
      close("`", opened_on);
      text += unknown_text("$(...)");
    } else if (take("\"")) {
      text += expand_until("\"", true, depth + 1);
      close("\"", opened_on);
    } else if (!quoted && take("'")) {
      text += take_until("'");
      close("'", opened_on);
    } else {
      // What follows a backslash stands for itself. In quotes, few characters need one.
      const bool is_kept =
          quoted && rest_.substr(1, 1).find_first_of("$`\"\\") == std::string::npos;
      if (!is_kept) take("\\");
      text += advance(1);
    }
  }
  return text;
}

std::string Scanner::expansion(int depth) {
  if (take("((")) return arithmetic(depth);
  if (take("(")) return skip_command(depth);
  if (take("{")) return braces(depth);
  if (take("@") || take("*")) return value_of("@");
  if (take("#") || take("?") || take("$") || take("!")) return unknown_text("$(...)");
  const std::string_view name = leading_name(rest_);
  if (name.empty()) return "$";
  const bool positional = std::isdigit(static_cast<unsigned char>(name[0])) != 0;
  return scalar(std::string(advance(positional ? 1 : name.size())));
}

// An array without an index is its first item, and where items end is not kept.
std::string Scanner::scalar(const std::string& name) {
  const std::string value = value_of(name);
  const bool has_several = variables_.is_array(name) && value.find(' ') != std::string::npos;
  return has_several ? made_from(value, changed_cause(name)) : value;
}

std::string Scanner::braces(int depth) {
  const int opened_on = line_;
  const std::string name(advance(rest_.starts_with('@') ? 1 : leading_name(rest_).size()));
  std::string value = rest_.starts_with('[') ? value_of(name) : scalar(name);
  if (take("[")) {
    const std::string index = expand_until("]}", false, depth);
    close("]", opened_on);
    if (index != "@" && index != "*") value = item_of(value, index);
  }
  const bool empty_counts = take(":");
  const bool missing = is_unset(value) || (empty_counts && value.empty());
  const char operation = rest_.empty() ? '}' : rest_[0];
  const std::string operand = expand_until("}", false, depth);
  close("}", opened_on);
  if (!name.empty()) {
    if (operation == '}' || operation == '?') return value;
    if (operation == '+') return missing ? "" : operand.substr(1);
    if (operation == '=' && missing) variables_.assign(name, operand.substr(1), reached_());
    if (operation == '-' || operation == '=') return missing ? operand.substr(1) : value;
  }
  // A length, a slice or a replacement.
  const std::string inputs = value + " " + join(split(operand, "/"), " ");
  return made_from(inputs, name.empty() ? "$(...)" : changed_cause(name));
}

std::string Scanner::arithmetic(int depth) {
  const int opened_on = line_;
  std::string expression = "((";
  for (int open = 2; open > 0;) {
    expression += expand_until("()", false, depth);
    if (rest_.empty()) close("))", opened_on);
    open += rest_[0] == '(' ? 1 : -1;
    expression += advance(1);
  }
  variables_.forget(names_set_by_arithmetic(known_part(expression)), reached_());
  return Calculator{expression, *this}.result();
}

// A command's output is never known, since nothing is run.
std::string Scanner::skip_command(int depth) {
  const int opened_on = line_;
  const std::string_view start = rest_;
  for (int open = 1; open > 0;) {
    take_until("()'\"\\");
    if (rest_.empty()) close(")", opened_on);
    const std::string_view found = advance(1);
    if (found == "(" || found == ")") {
      open += found == "(" ? 1 : -1;
    } else {
      if (found == "\"") expand_until(found, true, depth + 1);
      if (found == "'") take_until(found);
      advance(1);
    }
  }
  const std::string_view command = trim(start.substr(0, start.size() - rest_.size() - 1));
  const bool prints = contains({"cat", "echo", "printf"}, std::string(leading_name(command)));
  return made_from(prints ? command : "", "$(...)");
}

}  // namespace shardcheck::shell
