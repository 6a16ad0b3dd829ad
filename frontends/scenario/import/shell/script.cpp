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

struct ScriptReader {
  Truth reached() const { return both(open.empty() ? Truth{} : open.back().active, guard); }

  void read_command() {
    Command command;
    for (scanner.skip_blanks(); !at_separator(); scanner.skip_blanks()) {
      if (command.words.empty()) command.line = scanner.line();
      if (read_redirection()) continue;
      if (command.words.empty() && !scanner.assigned_name().empty()) {
        read_assignment();
        continue;
      }
      std::string word = scanner.word();
      if (!command.words.empty() || !read_keyword(word)) command.words.push_back(std::move(word));
    }
    if (!command.words.empty()) record(std::move(command));
  }

  void record(Command command) {
    const Truth outcome = succeeds(command.words);
    status = after_or ? either_of(status, outcome) : both(guard, outcome);
    if (reached().is_false()) return;
    // Flags listed one to a line, without backslashes, still belong to one command.
    if (commands.empty() || !trim(command.words[0]).starts_with("--")) {
      return commands.push_back(std::move(command));
    }
    Words& earlier = commands.back().words;
    earlier.insert(earlier.end(), command.words.begin(), command.words.end());
  }

  bool at_separator() const {
    const std::string_view rest = scanner.rest();
    return rest.empty() || std::string_view("\n;&|()").find(rest[0]) != std::string_view::npos;
  }

  void read_separator() {
    after_or = scanner.take("||");
    if (after_or || scanner.take("&&")) {
      guard = after_or ? !status : status;
      return skip_blank_lines();
    }
    guard = {};
    if (scanner.take(";;")) return read_pattern();
    if (scanner.take("\n")) return skip_here_document();
    scanner.take(scanner.rest().substr(0, 1));
  }

  void skip_blank_lines() {
    do {
      scanner.skip_blanks();
    } while (scanner.take("\n"));
  }

  bool read_redirection() {
    if (!scanner.rest().starts_with('>') && !scanner.rest().starts_with('<')) return false;
    const bool here_document = !scanner.take("<<<") && scanner.take("<<");
    for (const char* modifier : {"<", ">", ">", "&", "-"}) scanner.take(modifier);
    scanner.skip_blanks();
    std::string target = scanner.word();
    if (here_document) here_document_end = std::move(target);
    return true;
  }

  void skip_here_document() {
    while (!here_document_end.empty() && !scanner.rest().empty()) {
      if (trim(scanner.take_until("\n")) == here_document_end) here_document_end.clear();
      scanner.take("\n");
    }
  }

  void read_assignment() {
    const std::string name(scanner.assigned_name());
    scanner.take(name);
    const bool appends = scanner.take("+");
    scanner.take("=");
    const bool is_array = scanner.take("(");
    std::string value = is_array ? read_array() : scanner.word();
    if (appends && variables.contains(name)) {
      value.insert(0, scanner.value_of(name) + (is_array ? " " : ""));
    }
    assign(name, std::move(value));
  }

  std::string read_array() {
    const int opened_on = scanner.line();
    Words items;
    for (skip_blank_lines(); !scanner.take(")"); skip_blank_lines()) {
      const std::size_t left = scanner.rest().size();
      items.push_back(scanner.word());
      if (scanner.rest().size() == left) scanner.fail("this array is never closed", opened_on);
    }
    return join(items, " ");
  }

  // In a branch that may not run, what the old and the new value share is still certain.
  void assign(const std::string& name, std::string value) {
    const Truth runs = reached();
    if (runs.is_false()) return;
    if (!runs.doubt.empty()) {
      const std::string old = variables.contains(name) ? scanner.value_of(name) : "";
      if (value == old || value.starts_with(old + " ") || value.starts_with(old + "\n")) {
        value = old + in_doubt(value.substr(old.size()), runs.doubt);
      } else if (value.ends_with(" " + old)) {
        value = in_doubt(value.substr(0, value.size() - old.size()), runs.doubt) + " " + old;
      } else {
        value = trim(in_doubt(old + " " + value, runs.doubt));
      }
    }
    variables[name] = std::move(value);
  }

  // Whether `word`, the first of a command, only shapes the script.
  bool read_keyword(const std::string& word) {
    if (word == "if" || word == "case") {
      if (open.size() == kMaxNesting) scanner.fail(nested_too_deep(), scanner.line());
      open.push_back({.line = scanner.line(), .outer = reached(), .active = reached()});
      if (word == "case") read_case();
    } else if (word == "elif") {
      innermost(word).active = innermost(word).outer;
    } else if (word == "then" || word == "else") {
      enter_branch(innermost(word), word == "then" ? status : Truth{});
    } else if (word == "fi" || word == "esac") {
      innermost(word);
      open.pop_back();
    } else if (word == "for") {
      scanner.skip_blanks();
      assign(scanner.word(), unknown_text("$(...)"));
    } else {
      const bool is_option = word.size() == 2 && word[0] == '-';  // of `declare -a`
      return is_option ||
             contains({"export", "local", "declare", "readonly", "do", "done", "{", "}"}, word);
    }
    return true;
  }

  Branching& innermost(const std::string& keyword) {
    if (open.empty()) scanner.fail(keyword + " is outside any if or case", scanner.line());
    return open.back();
  }

  static void enter_branch(Branching& branching, const Truth& condition) {
    branching.active = both(branching.outer, both(!branching.taken, condition));
    branching.taken = either_of(branching.taken, condition);
  }

  void read_case() {
    scanner.skip_blanks();
    open.back().subject = scanner.word();
    skip_blank_lines();
    scanner.take("in");
    read_pattern();
  }

  void read_pattern() {
    skip_blank_lines();
    if (open.empty() || scanner.rest().starts_with("esac")) return;  // or `for ((;;))`
    scanner.take("(");
    Truth matched{false};
    do {
      scanner.skip_blanks();
      scanner.count_expansion(open.back().subject, "the subject of this case");
      matched = either_of(matched, matches_pattern(open.back().subject, scanner.word()));
      scanner.skip_blanks();
    } while (scanner.take("|"));
    if (scanner.take(")")) enter_branch(open.back(), matched);
  }

  Variables& variables;
  Scanner& scanner;
  std::vector<Command> commands;
  std::vector<Branching> open;
  Truth status;  // of the commands joined by && and || so far
  Truth guard;   // whether those let the next one run
  bool after_or = false;
  std::string here_document_end;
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
  Scanner scanner(text, variables);
  ScriptReader reader{variables, scanner};
  while (!scanner.rest().empty()) {
    reader.read_command();
    reader.read_separator();
  }
  if (!reader.open.empty())
    scanner.fail("this if or case is never closed", reader.open.back().line);
  return std::move(reader.commands);
}

}  // namespace shardcheck::shell
