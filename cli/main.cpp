#include <CLI/CLI.hpp>
#include <csignal>

#include "base/errors.h"
#include "cli/command.h"

namespace shardcheck::cli {
namespace {

constexpr const char* kSummary =
    "Runs distributed training on simulated ranks, compares it with one device,\n"
    "and says which rank is to blame for a hang or a wrong result.";
constexpr const char* kExitStatuses =
    "Exit status: 0 as expected, 1 not as expected, 2 bad input,\n"
    "             3 could not run or could not decide";

std::string examples_text(const Words& examples) {
  return "Examples:\n  " + join(examples, "\n  ") + "\n\n" + kExitStatuses;
}

void add_option(CLI::App& parser, const Option& option) {
  if (bool* const* flag = std::get_if<bool*>(&option.target)) {
    CLI::Option* added = parser.add_flag(option.name, **flag, option.help);
    if (option.is_hidden) added->group("");
    return;
  }
  const bool positional = !option.name.starts_with('-');
  CLI::Option* added = nullptr;
  if (int* const* number = std::get_if<int*>(&option.target)) {
    added = parser.add_option(option.name, **number, option.help);
    added->check(CLI::Range(option.least, option.most).description(""));
  } else if (Words* const* words = std::get_if<Words*>(&option.target)) {
    // Without the last call, --set would swallow the files that follow it.
    added = parser.add_option(option.name, **words, option.help)->allow_extra_args(positional);
  } else {
    added = parser.add_option(option.name, *std::get<std::string*>(option.target), option.help);
    // Most likely an unset shell variable, which must not turn an output off.
    added->check([](const std::string& text) { return text.empty() ? "the value is empty" : ""; });
  }
  added->type_name(option.value_name)->required(option.required || positional);
  if (option.is_hidden) added->group("");
}

struct Entry {
  std::unique_ptr<Command> command;
  Usage usage = command->usage();
};

// The parser's own message for a mistyped command or option would suggest nothing.
void check_spelling(const Words& arguments, const std::vector<Entry>& entries) {
  if (arguments.empty() || arguments[0].starts_with('-')) return;
  Words commands;
  Words options{"--help"};
  Words quoting;  // options whose value is another program's arguments
  for (const Entry& entry : entries) {
    commands.push_back(entry.usage.name);
    if (entry.usage.name != arguments[0]) continue;
    for (const Option& option : entry.usage.options) {
      for (const std::string& name : split(option.name, ",")) {
        if (name.starts_with("--")) options.push_back(name);
      }
      if (option.value_name == "ARGS") quoting.push_back(option.name);
    }
  }
  if (!contains(commands, arguments[0])) {
    throw InputError("unknown command " + in_quotes(arguments[0]) + "; " +
                     suggestion(arguments[0], commands));
  }
  for (std::size_t at = 1; at < arguments.size(); ++at) {
    const std::string& argument = arguments[at];
    if (contains(quoting, arguments[at - 1])) continue;
    if (argument == "--") return;
    const std::string name = argument.substr(0, argument.find('='));
    if (!name.starts_with("--") || contains(options, name)) continue;
    throw InputError("unknown option " + in_quotes(name) + "; " + suggestion(name, options));
  }
}

void describe_commands(CLI::App& app, const std::vector<Entry>& entries) {
  Words examples;
  for (const Entry& entry : entries) {
    CLI::App& parser = *app.add_subcommand(entry.usage.name, entry.usage.summary);
    for (const Option& option : entry.usage.options) add_option(parser, option);
    parser.footer(examples_text(entry.usage.examples));
    examples.push_back(entry.usage.examples.front());
  }
  app.footer(examples_text(examples));
  app.set_version_flag("--version", "shardcheck " SHARDCHECK_VERSION);
}

// A script's own arguments are none of the parser's business.
void pass_on_arguments(const Usage& usage, Words& arguments) {
  if (usage.passed_on == nullptr || arguments.empty() || arguments[0] != usage.name) return;
  for (std::size_t at = 1; at < arguments.size(); ++at) {
    const auto takes_value = [&](const Option& option) {
      return contains(split(option.name, ","), arguments[at]) &&
             !std::holds_alternative<bool*>(option.target);
    };
    if (arguments[at] == usage.launcher && at + 1 < arguments.size()) {
      arguments.erase(arguments.begin() + static_cast<std::ptrdiff_t>(at--));
      continue;
    }
    if (!arguments[at].starts_with('-')) {
      usage.passed_on->assign(arguments.begin() + at + 1, arguments.end());
      return arguments.resize(at + 1);
    }
    if (std::any_of(usage.options.begin(), usage.options.end(), takes_value)) ++at;
  }
}

ExitStatus dispatch(Words arguments, Console& out, Console& err) {
  std::vector<Entry> entries;
  for (const auto make :
       {make_run_command, make_explain_command, make_sweep_command, make_shrink_command,
        make_import_command, make_torch_command, make_diagnose_command}) {
    entries.push_back({make()});
  }
  CLI::App app(kSummary, "shardcheck");
  app.require_subcommand(0, 1);
  describe_commands(app, entries);
  for (const Entry& entry : entries) pass_on_arguments(entry.usage, arguments);
  check_spelling(arguments, entries);
  try {
    app.parse(Words(arguments.rbegin(), arguments.rend()));
  } catch (const CLI::CallForVersion& version) {
    out.write(std::string(version.what()) + "\n");
    return ExitStatus::kAsExpected;
  } catch (const CLI::CallForHelp&) {
    out.write(app.help());
    return ExitStatus::kAsExpected;
  } catch (const CLI::ParseError& error) {
    throw InputError(std::string(error.what()) + "; see shardcheck --help");
  }
  for (const Entry& entry : entries) {
    if (app.got_subcommand(entry.usage.name)) return entry.command->execute(out, err);
  }
  err.write(app.help());
  return ExitStatus::kBadInput;
}

ExitStatus run_program(const Words& arguments) {
  Console out(stdout);
  Console err(stderr);
  try {
    const ExitStatus status = dispatch(arguments, out, err);
    if (!out.error()) return status;
    // A reader such as `head` that has seen enough needs no complaint.
    if (out.error() == std::errc::broken_pipe) return ExitStatus::kUndecided;
    throw CannotRun("cannot write to standard output: " + out.error().message());
  } catch (const std::exception&) {
    const Failure failure = current_failure();
    err.complain(failure.message);
    return failure.status;
  }
}

}  // namespace
}  // namespace shardcheck::cli

int main(int argc, char** argv) {
  // A failed write then returns an error, and output files are still finished or removed.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  return static_cast<int>(shardcheck::cli::run_program({argv + 1, argv + argc}));
}
