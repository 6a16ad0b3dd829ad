#include "frontends/scenario/import/shell/condition.h"

#include <cstdlib>

#include "base/glob.h"
#include "frontends/scenario/import/shell/unknown.h"
#include "frontends/scenario/read/size_limits.h"

namespace shardcheck::shell {
namespace {

Truth undecided(const Words& words) {
  const std::string cause = first_unknown(join(words, ""));
  return {.doubt = cause.empty() ? "$(...)" : cause};
}

Truth has_text(const std::string& word) {
  if (word.empty() || is_unset(word)) return {false};
  return known_part(word).empty() ? undecided({word}) : Truth{true};
}

Truth compare(const std::string& left, const std::string& relation, const std::string& right) {
  if (!first_unknown(left + right).empty()) return undecided({left, right});
  if (relation == "=" || relation == "==") return matches_pattern(left, right);
  if (relation == "!=") return !matches_pattern(left, right);
  const double difference =
      std::strtod(left.c_str(), nullptr) - std::strtod(right.c_str(), nullptr);
  if (relation == "-eq" || relation == "-ne") return {(difference == 0) == (relation == "-eq")};
  if (relation == "-gt" || relation == "-le") return {(difference > 0) == (relation == "-gt")};
  if (relation == "-lt" || relation == "-ge") return {(difference < 0) == (relation == "-lt")};
  return undecided({});
}

Truth test(const Words& operands) {
  if (operands.size() == 1) return has_text(operands[0]);
  if (operands.size() == 2 && operands[0] == "-n") return has_text(operands[1]);
  if (operands.size() == 2 && operands[0] == "-z") return !has_text(operands[1]);
  if (operands.size() == 3) return compare(operands[0], operands[1], operands[2]);
  return undecided(operands);
}

}  // namespace

Truth operator!(const Truth& truth) { return {!truth.holds, truth.doubt}; }

Truth both(const Truth& a, const Truth& b) {
  if (a.is_false() || b.is_false()) return {false};
  return a.doubt.empty() ? b : a;
}

Truth either_of(const Truth& a, const Truth& b) { return !both(!a, !b); }

Truth succeeds(Words command) {
  const bool negated = std::erase(command, "!") % 2 == 1;
  // `&&` and `||` cut a [[ ]] into several commands.
  const bool is_test =
      !command.empty() && (contains({"[", "[[", "test"}, command[0]) || command.back() == "]]");
  std::erase_if(command, [](const std::string& word) {
    return contains({"[", "[[", "]", "]]"}, word);
  });
  if (is_test && !command.empty() && command[0] == "test") command.erase(command.begin());
  Truth truth = is_test ? test(command) : undecided(command);
  if (!is_test && (command == Words{"true"} || command == Words{"false"})) {
    truth = {command[0] == "true"};
  }
  return negated ? !truth : truth;
}

Truth matches_pattern(const std::string& word, const std::string& pattern) {
  if (pattern == "*" || word == pattern) return {true};
  if (!first_unknown(word + pattern).empty()) return undecided({word, pattern});
  if (pattern.find_first_of("*?[\\") == std::string::npos) return {false};
  // Matching takes the product of the two lengths.
  return pattern.size() <= kMaxNameBytes ? Truth{matches_any({pattern}, word)} : undecided({});
}

}  // namespace shardcheck::shell
