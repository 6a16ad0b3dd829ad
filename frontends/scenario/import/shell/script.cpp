#include "frontends/scenario/import/shell/script.h"

#include <fmt/core.h>

#include <utility>

#include "base/errors.h"
#include "base/json.h"
#include "frontends/scenario/import/shell/assignments.h"
#include "frontends/scenario/import/shell/builtins.h"
#include "frontends/scenario/import/shell/condition.h"
#include "frontends/scenario/import/shell/scanner.h"
#include "frontends/scenario/import/shell/unknown.h"

namespace shardcheck::shell {
namespace {

// An `if`, a `case`, a loop, or a group in braces or brackets.
struct Block {
  enum Kind : std::uint8_t { kBranching, kLoop, kGroup, kSubshell, kFunction };
  Kind kind = kBranching;
  int line = 0;
  Truth outer;               // whether it is reached
  Truth taken{false};        // whether an earlier branch ran
  Truth active;              // whether the present one runs
  std::string subject;       // of a case; or a function's name
  std::string_view start;    // the text from its body on
  std::size_t commands = 0;  // that came before it
  bool had_ended = false;
};

struct Function {
  std::string body;
  int line = 0;
};

bool is_a_shell(const std::string& word) {
  return contains({"bash", "sh", "zsh", "sbatch"}, word.substr(word.rfind('/') + 1));
}

struct ScriptReader {
  Truth reached() const {
    return has_ended ? Truth{false} : both(open.empty() ? Truth{} : open.back().active, guard);
  }

  void read_all() {
    const std::size_t depth = std::exchange(floor, open.size());
    while (!scanner.rest().empty()) {
      read_command();
      read_separator();
    }
    if (open.size() > floor)
      scanner.fail("this if, case, loop or bracket is never closed", open.back().line);
    floor = depth;
  }

  // Reads `text` as a part of the script that runs where the command in hand does.
  void run(std::string_view text, int line) {
    push(Block::kGroup);
    const Truth outer_guard = std::exchange(guard, {});
    HereDocument pending = std::exchange(here_document, {});
    scanner.digress(text, line, [this] { read_all(); });
    here_document = std::move(pending);
    guard = outer_guard;
    open.pop_back();
  }

  // `prefix` holds the assignments before the command.
  void run_in_new_shell(const std::string& text, int line, const Variables::Saved& prefix) {
    variables.begin_journal();
    variables.forget(variables.unexported());
    variables.restore(prefix);
    run(text, line);
    variables.restore(variables.end_journal());
    has_ended = false;
  }

  void call(const Function& function, const Words& words, const Variables::Saved& prefix) {
    assignments.enter_function(words, prefix);
    run(function.body, function.line);
    assignments.leave_function();
    if (std::exchange(has_returned, false)) has_ended = false;
  }

  void read_command() {
    Command command;
    Variables::Saved prefix;  // first the earlier values, and then those for this command alone
    assignments.begin_command();
    for (scanner.skip_blanks(); !at_separator(); scanner.skip_blanks()) {
      if (command.words.empty()) command.line = scanner.line();
      if (read_redirection()) continue;
      if (command.words.empty() && !scanner.assigned_name().empty()) {
        if (!assignments.is_declaring())
          variables.save(std::string(scanner.assigned_name()), prefix);
        assignments.read();
        continue;
      }
      if (command.words.empty()) prefix = exchange_values(prefix);
      std::string word = scanner.word();
      if (!command.words.empty() || !read_keyword(word)) command.words.push_back(std::move(word));
    }
    if (command.words.size() == 1 && take_brackets()) {
      defining = command.words[0];
    } else if (!command.words.empty()) {
      record(std::move(command), prefix);
    }
  }

  Variables::Saved exchange_values(const Variables::Saved& others) {
    Variables::Saved present;
    for (const auto& [name, value] : others) variables.save(name, present);
    variables.restore(others);
    return present;
  }

  // The "()" of a function's definition.
  bool take_brackets() { return scanner.take("()") || scanner.take("( )"); }

  void record(Command command, const Variables::Saved& prefix) {
    const bool ignores_case = has_case_option && command.words[0] == "[[";
    const Truth outcome = ignores_case ? Truth{.doubt = "$(...)"} : succeeds(command.words);
    const Truth after = after_or ? either_of(status, outcome) : both(guard, outcome);
    const Truth runs = reached();
    command.doubt = runs.doubt.empty() ? doubtful_end : runs.doubt;
    here_document.is_a_script |= std::ranges::any_of(command.words, is_a_shell);
    if (!runs.is_false() && !follow(command, prefix, runs)) add(std::move(command));
    status = after;
  }

  // Whether the command only runs other text, or changes the script's state.
  bool follow(const Command& command, const Variables::Saved& prefix, const Truth& runs) {
    const Words& words = command.words;
    const Words rest(words.begin() + 1, words.end());
    const auto option = std::find(std::ranges::find_if(words, is_a_shell), words.end(), "-c");
    const Words changed = names_set_by(words);
    variables.forget(changed);
    if (!here_document.end.empty()) here_document.readers = changed;
    has_case_option |= contains(words, "nocasematch");
    if (const auto function = functions.find(words[0]); function != functions.end()) {
      call(Function(function->second), words, prefix);  // a copy, as it may define itself anew
    } else if (words[0] == "in") {
      variables.assign(loop_variable, made_from(join(rest, " "), changed_cause(loop_variable)));
    } else if (words[0] == "eval") {
      if (!rest.empty() && known_part(rest[0]).empty()) add({{"eval"}, command.line});
      run(join(rest, " "), command.line);
    } else if (words.end() - option > 1) {
      run_in_new_shell(option[1], command.line, prefix);
    } else if (words[0] == "unset") {
      for (const std::string& name : rest) variables.unset(name, runs);
    } else if (contains({"exit", "return"}, words[0]) && runs.doubt.empty()) {
      has_ended = true;
      has_returned = words[0] == "return";
    } else if (words[0] == "exit" && (rest.empty() || rest[0] == "0")) {  // or else it is an error
      doubtful_end = runs.doubt;
    } else if (words[0] == "return" && open.size() >= floor && floor > 0) {
      for (std::size_t i = floor - 1; i < open.size(); ++i)
        open[i].active = both(open[i].active, !runs);
    } else {
      return false;
    }
    return true;
  }

  void add(Command command) {
    const bool replaces_shell = command.words[0] == "exec" && command.words.size() > 1;
    has_ended |= replaces_shell && command.doubt.empty() &&
                 first_unknown(command.words[1]).empty() && !parse_number<int>(command.words[1]);
    // Flags listed one to a line, without backslashes, still belong to one command.
    if (commands.empty() || !trim(command.words[0]).starts_with("--")) {
      return commands.push_back(std::move(command));
    }
    if (commands.back().loose_line == 0) commands.back().loose_line = command.line;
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
      return scanner.skip_blank_lines();
    }
    if (scanner.take("((")) {
      scanner.arithmetic();
      status = {.doubt = "$((...))"};
      return;
    }
    if (scanner.take("(")) return open_group(Block::kSubshell);
    if (scanner.take(")")) return close_group();
    guard = {};
    if (scanner.take(";;")) return read_pattern();
    if (scanner.take("\n")) return read_here_document();
    if (at_separator()) scanner.take(scanner.rest().substr(0, 1));
  }

  bool read_redirection() {
    if (!scanner.rest().starts_with('>') && !scanner.rest().starts_with('<')) return false;
    const bool opens_document = !scanner.take("<<<") && scanner.take("<<");
    for (const char* modifier : {"<", ">", ">", "&", "-"}) scanner.take(modifier);
    scanner.skip_blanks();
    const bool is_quoted = scanner.rest().find_first_of("'\"\\") == 0;
    std::string target = scanner.word();
    if (opens_document) here_document = {std::move(target), is_quoted};
    return true;
  }

  void read_here_document() {
    const HereDocument document = std::exchange(here_document, {});
    const int line = scanner.line();
    std::string text;
    while (!document.end.empty() && !scanner.rest().empty()) {
      const std::string_view next = scanner.take_until("\n");
      scanner.take("\n");
      if (trim(next) == document.end) break;
      text += fmt::format("{}\n", next);
    }
    for (const std::string& name : document.readers) {
      scanner.count_expansion(text, "the here-documents that it reads");
      variables.assign(name, made_from(text, changed_cause(name)));
    }
    if (text.empty() || !document.is_a_script || reached().is_false()) return;
    std::string expanded = text;
    if (!document.is_quoted) scanner.digress(text, line, [&] { expanded = scanner.expand_rest(); });
    run_in_new_shell(expanded, line, {});
  }

  Block& push(Block::Kind kind) {
    if (open.size() == kMaxNesting) scanner.fail(nested_too_deep(), scanner.line());
    open.push_back({.kind = kind,
                    .line = scanner.line(),
                    .outer = reached(),
                    .active = reached(),
                    .start = scanner.rest(),
                    .commands = commands.size(),
                    .had_ended = has_ended});
    return open.back();
  }

  void open_group(Block::Kind kind) {
    Block& block = push(defining.empty() ? kind : Block::kFunction);
    guard = {};
    if (block.kind == Block::kSubshell) variables.begin_journal();
    if (block.kind != Block::kFunction) return;
    block.subject = std::exchange(defining, {});
    block.active = {false};
  }

  // The text of the innermost block, less its last `closer` characters.
  std::string_view body(std::size_t closer) const {
    const std::string_view start = open.back().start;
    return start.substr(0, start.size() - std::min(start.size(), scanner.rest().size() + closer));
  }

  void close_group() {
    if (open.size() == floor || open.back().kind < Block::kGroup) return;
    const Block& block = open.back();
    if (block.kind == Block::kFunction && !block.outer.is_false()) {
      functions[block.subject] = {std::string(body(1)), block.line};
    } else if (block.kind == Block::kSubshell) {
      variables.restore(variables.end_journal());
      has_ended = block.had_ended;
    }
    open.pop_back();
  }

  // What a loop changes is unknown when its body begins, and after it.
  void close_loop() {
    if (open.size() == floor || open.back().kind != Block::kLoop) return;
    const std::string_view text = body(std::string_view("done").size());
    const Block loop = open.back();
    open.pop_back();
    const Variables::Saved earlier = variables.end_journal();
    commands.resize(loop.commands);
    has_ended = loop.had_ended;
    variables.forget_changes(earlier);
    if (loop.outer.is_false()) return;
    guard = loop.outer;
    run(text, loop.line);
    variables.forget_changes(earlier);
    if (has_ended && !loop.had_ended) doubtful_end = "$(...)";  // the loop may not run at all
    has_ended = loop.had_ended;
  }

  // Whether `word`, the first of a command, only shapes the script.
  bool read_keyword(const std::string& word) {
    if (assignments.is_declaring()) {
      if (!assignments.declare_word(word) && !reached().is_false())
        add({{"export"}, scanner.line()});
    } else if (word == "if" || word == "case") {
      push(Block::kBranching);
      if (word == "case") read_case();
    } else if (word == "elif") {
      innermost(word).active = innermost(word).outer;
    } else if (word == "then" || word == "else") {
      enter_branch(innermost(word), word == "then" ? status : Truth{});
    } else if (word == "fi" || word == "esac") {
      innermost(word);
      open.pop_back();
    } else if (word == "for" || word == "select" || word == "function") {
      scanner.skip_blanks();
      const std::string name = scanner.word();
      if (word != "function") variables.forget({name}, reached());
      (word == "function" ? defining : loop_variable) = name;
      scanner.skip_blanks();
      take_brackets();
    } else if (word == "do") {
      push(Block::kLoop);
      variables.begin_journal();
    } else if (word == "done") {
      close_loop();
    } else if (word == "{") {
      open_group(Block::kGroup);
    } else if (word == "}") {
      close_group();
    } else {
      return assignments.begin_declaration(word) || contains({"while", "until", "time"}, word);
    }
    return true;
  }

  Block& innermost(const std::string& keyword) {
    if (open.size() == floor || open.back().kind != Block::kBranching) {
      scanner.fail(keyword + " is outside any if or case", scanner.line());
    }
    return open.back();
  }

  static void enter_branch(Block& branching, const Truth& condition) {
    branching.active = both(branching.outer, both(!branching.taken, condition));
    branching.taken = either_of(branching.taken, condition);
  }

  void read_case() {
    scanner.skip_blanks();
    open.back().subject = scanner.word();
    scanner.skip_blank_lines();
    scanner.take("in");
    read_pattern();
  }

  void read_pattern() {
    scanner.skip_blank_lines();
    if (open.size() == floor || scanner.rest().starts_with("esac")) return;
    scanner.take("(");
    Truth matched{false};
    do {
      scanner.skip_blanks();
      scanner.count_expansion(open.back().subject, "the subject of this case");
      matched = either_of(matched, matches_pattern(open.back().subject, scanner.word()));
      scanner.skip_blanks();
    } while (scanner.take("|"));
    if (has_case_option && matched.is_false()) matched = {.doubt = "$(...)"};
    if (scanner.take(")")) enter_branch(open.back(), matched);
  }

  struct HereDocument {
    std::string end;
    bool is_quoted = false;
    bool is_a_script = false;
    Words readers;  // the variables that it goes into
  };

  std::string_view script;
  Variables variables{
      [this](std::string_view value) { scanner.count_expansion(value, "what it changes"); }};
  Scanner scanner{script, variables, [this] { return reached(); }};
  Assignments assignments{scanner, variables, [this] { return reached(); }};
  std::vector<Command> commands;
  std::vector<Block> open;
  std::size_t floor = 0;  // the blocks below it are outside the text in hand
  Truth status;           // of the commands joined by && and || so far
  Truth guard;            // whether those let the next one run
  bool after_or = false;
  bool has_ended = false;
  bool has_returned = false;
  std::string doubtful_end;      // why the script may have ended after an earlier command
  bool has_case_option = false;  // patterns may ignore case
  std::string loop_variable;     // of the last `for`
  std::string defining;          // the function whose body comes next
  std::map<std::string, Function> functions;
  HereDocument here_document;
};

}  // namespace

std::vector<Command> read_script(std::string_view text, const Words& environment) {
  ScriptReader reader{text};
  reader.variables.assign("@", "");
  for (const std::string& assignment : environment) {
    const std::size_t equals = assignment.find('=');
    if (equals == 0 || equals == std::string::npos) {
      throw InputError(fmt::format("--var {}: expected NAME=VALUE", in_quotes(assignment)));
    }
    reader.variables.assign(assignment.substr(0, equals), assignment.substr(equals + 1));
    reader.variables.mark_exported(assignment.substr(0, equals));
  }
  reader.read_all();
  return std::move(reader.commands);
}

}  // namespace shardcheck::shell
