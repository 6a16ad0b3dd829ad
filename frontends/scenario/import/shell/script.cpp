#include "frontends/scenario/import/shell/script.h"

#include <fmt/core.h>

#include "base/errors.h"
#include "base/json.h"
#include "frontends/scenario/import/shell/condition.h"
#include "frontends/scenario/import/shell/scanner.h"
#include "frontends/scenario/import/shell/unknown.h"

namespace shardcheck::shell {
namespace {

// Only the first cause is kept on a word, so that doubt upon doubt adds no length.
std::string in_doubt(std::string_view text, const std::string& cause) {
  if (cause.empty()) return std::string(text);
  Words words = split(text, " \t\n");
  for (std::string& word : words) {
    if (first_unknown(word.substr(0, word.find('='))).empty()) {
      word.insert(std::min(word.find('='), word.size()), unknown_text(cause));
    }
  }
  return words.empty() ? "" : " " + join(words, " ");
}

// An `if` or a `case`.
struct Branching {
  int line = 0;
  Truth outer;         // whether it is reached
  Truth taken{false};  // whether an earlier branch ran
  Truth active;        // whether the present one runs
  std::string subject;
};

class ScriptReader {
 public:
  ScriptReader(std::string_view text, Variables variables)
      : variables_(std::move(variables)), scanner_(text, variables_) {}

  std::vector<Command> read() && {
    while (!scanner_.rest().empty()) {
      read_command();
      read_separator();
    }
    if (!open_.empty()) scanner_.fail("this if or case is never closed", open_.back().line);
    return std::move(commands_);
  }

 private:
  Truth reached() const { return both(open_.empty() ? Truth{} : open_.back().active, guard_); }

  void read_command() {
    Command command;
    for (scanner_.skip_blanks(); !at_separator(); scanner_.skip_blanks()) {
      if (command.words.empty()) command.line = scanner_.line();
      if (read_redirection()) continue;
      if (command.words.empty() && !scanner_.assigned_name().empty()) {
        read_assignment();
        continue;
      }
      std::string word = scanner_.word();
      if (!command.words.empty() || !read_keyword(word)) command.words.push_back(std::move(word));
    }
    if (!command.words.empty()) record(std::move(command));
  }

  void record(Command command) {
    const Truth outcome = succeeds(command.words);
    status_ = after_or_ ? either_of(status_, outcome) : both(guard_, outcome);
    if (reached().is_false()) return;
    // Flags listed one to a line, without backslashes, still belong to one command.
    if (commands_.empty() || !trim(command.words[0]).starts_with("--")) {
      return commands_.push_back(std::move(command));
    }
    Words& earlier = commands_.back().words;
    earlier.insert(earlier.end(), command.words.begin(), command.words.end());
  }

  bool at_separator() const {
    const std::string_view rest = scanner_.rest();
    return rest.empty() || std::string_view("\n;&|()").find(rest[0]) != std::string_view::npos;
  }

  void read_separator() {
    after_or_ = scanner_.take("||");
    if (after_or_ || scanner_.take("&&")) {
      guard_ = after_or_ ? !status_ : status_;
      return skip_blank_lines();
    }
    guard_ = {};
    if (scanner_.take(";;")) return read_pattern();
    if (scanner_.take("\n")) return skip_here_document();
    scanner_.take(scanner_.rest().substr(0, 1));
  }

  void skip_blank_lines() {
    do {
      scanner_.skip_blanks();
    } while (scanner_.take("\n"));
  }

  bool read_redirection() {
    if (!scanner_.rest().starts_with('>') && !scanner_.rest().starts_with('<')) return false;
    const bool here_document = !scanner_.take("<<<") && scanner_.take("<<");
    for (const char* modifier : {"<", ">", ">", "&", "-"}) scanner_.take(modifier);
    scanner_.skip_blanks();
    std::string target = scanner_.word();
    if (here_document) here_document_end_ = std::move(target);
    return true;
  }

  void skip_here_document() {
    while (!here_document_end_.empty() && !scanner_.rest().empty()) {
      if (trim(scanner_.take_until("\n")) == here_document_end_) here_document_end_.clear();
      scanner_.take("\n");
    }
  }

  void read_assignment() {
    const std::string name(scanner_.assigned_name());
    scanner_.take(name);
    const bool appends = scanner_.take("+");
    scanner_.take("=");
    const bool is_array = scanner_.take("(");
    std::string value = is_array ? read_array() : scanner_.word();
    if (appends && variables_.contains(name)) {
      value.insert(0, scanner_.value_of(name) + (is_array ? " " : ""));
    }
    assign(name, std::move(value));
  }

  std::string read_array() {
    const int opened_on = scanner_.line();
    Words items;
    for (skip_blank_lines(); !scanner_.take(")"); skip_blank_lines()) {
      const std::size_t left = scanner_.rest().size();
      items.push_back(scanner_.word());
      if (scanner_.rest().size() == left) scanner_.fail("this array is never closed", opened_on);
    }
    return join(items, " ");
  }

  // In a branch that may not run, what the old and the new value share is still certain.
  void assign(const std::string& name, std::string value) {
    const Truth runs = reached();
    if (runs.is_false()) return;
    if (!runs.doubt.empty()) {
      const std::string old = variables_.contains(name) ? scanner_.value_of(name) : "";
      if (value == old || value.starts_with(old + " ") || value.starts_with(old + "\n")) {
        value = old + in_doubt(value.substr(old.size()), runs.doubt);
      } else if (value.ends_with(" " + old)) {
        value = in_doubt(value.substr(0, value.size() - old.size()), runs.doubt) + " " + old;
      } else {
        value = trim(in_doubt(old + " " + value, runs.doubt));
      }
    }
    variables_[name] = std::move(value);
  }

  // Whether `word`, the first of a command, only shapes the script.
  bool read_keyword(const std::string& word) {
    if (word == "if" || word == "case") {
      if (open_.size() == kMaxNesting) scanner_.fail(nested_too_deep(), scanner_.line());
      open_.push_back({.line = scanner_.line(), .outer = reached(), .active = reached()});
      if (word == "case") read_case();
    } else if (word == "elif") {
      innermost(word).active = innermost(word).outer;
    } else if (word == "then" || word == "else") {
      enter_branch(innermost(word), word == "then" ? status_ : Truth{});
    } else if (word == "fi" || word == "esac") {
      innermost(word);
      open_.pop_back();
    } else if (word == "for") {
      scanner_.skip_blanks();
      assign(scanner_.word(), unknown_text("$(...)"));
    } else {
      const bool is_option = word.size() == 2 && word[0] == '-';  // of `declare -a`
      return is_option ||
             contains({"export", "local", "declare", "readonly", "do", "done", "{", "}"}, word);
    }
    return true;
  }

  Branching& innermost(const std::string& keyword) {
    if (open_.empty()) scanner_.fail(keyword + " is outside any if or case", scanner_.line());
    return open_.back();
  }

  static void enter_branch(Branching& branching, const Truth& condition) {
    branching.active = both(branching.outer, both(!branching.taken, condition));
    branching.taken = either_of(branching.taken, condition);
  }

  void read_case() {
    scanner_.skip_blanks();
    open_.back().subject = scanner_.word();
    skip_blank_lines();
    scanner_.take("in");
    read_pattern();
  }

  void read_pattern() {
    skip_blank_lines();
    if (open_.empty() || scanner_.rest().starts_with("esac")) return;  // or `for ((;;))`
    scanner_.take("(");
    Truth matched{false};
    do {
      scanner_.skip_blanks();
      scanner_.count_expansion(open_.back().subject, "the subject of this case");
      matched = either_of(matched, matches_pattern(open_.back().subject, scanner_.word()));
      scanner_.skip_blanks();
    } while (scanner_.take("|"));
    if (scanner_.take(")")) enter_branch(open_.back(), matched);
  }

  Variables variables_;
  Scanner scanner_;
  std::vector<Command> commands_;
  std::vector<Branching> open_;
  Truth status_;  // of the commands joined by && and || so far
  Truth guard_;   // whether those let the next one run
  bool after_or_ = false;
  std::string here_document_end_;
};

}  // namespace

std::vector<Command> read_script(std::string_view text, const Words& environment) {
  Variables variables{{"@", ""}};
  for (const std::string& assignment : environment) {
    const std::size_t equals = assignment.find('=');
    if (equals == 0 || equals == std::string::npos) {
      throw InputError(fmt::format("--var {}: expected NAME=VALUE", in_quotes(assignment)));
    }
    variables[assignment.substr(0, equals)] = assignment.substr(equals + 1);
  }
  return ScriptReader(text, std::move(variables)).read();
}

}  // namespace shardcheck::shell
