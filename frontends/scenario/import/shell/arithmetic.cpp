#include "frontends/scenario/import/shell/arithmetic.h"

#include <cctype>
#include <cmath>

#include "base/json.h"
#include "base/spelling.h"
#include "frontends/scenario/import/shell/unknown.h"
#include "frontends/scenario/read/size_limits.h"

namespace shardcheck::shell {
namespace {

// In doubles, so that overflow and division by zero are values; NaN is what cannot be told.
class Calculator {
 public:
  Calculator(std::string_view text, const Lookup& lookup)
      : rest_(text), lookup_(lookup), cause_(first_unknown(text)) {}

  std::string result() {
    const double value = sum(0);
    if (trim(rest_).empty() && std::abs(value) < 0x1p53) {
      return std::to_string(static_cast<std::int64_t>(value));
    }
    return unknown_text(cause_.empty() ? "$((...))" : cause_);
  }

 private:
  // The next character, if it is one of `choices`; else 0.
  char take(std::string_view choices) {
    while (rest_.starts_with(' ') || rest_.starts_with('\t')) rest_.remove_prefix(1);
    if (rest_.empty() || choices.find(rest_[0]) == std::string_view::npos) return 0;
    const char taken = rest_[0];
    rest_.remove_prefix(1);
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
    std::string token;
    while (!rest_.empty() &&
           (std::isalnum(static_cast<unsigned char>(rest_[0])) != 0 || rest_[0] == '_')) {
      token += rest_[0];
      rest_.remove_prefix(1);
    }
    if (token.empty()) return NAN;
    if (std::isdigit(static_cast<unsigned char>(token[0])) == 0) token = lookup_(token);
    if (cause_.empty()) cause_ = first_unknown(token);
    const std::optional<std::int64_t> number = parse_number<std::int64_t>(token);
    return number ? static_cast<double>(*number) : double{NAN};
  }

  std::string_view rest_;
  const Lookup& lookup_;
  std::string cause_;
};

}  // namespace

std::string evaluate_arithmetic(std::string_view expression, const Lookup& lookup) {
  return Calculator(expression, lookup).result();
}

}  // namespace shardcheck::shell
