// A subcommand states its options as data, so that main.cpp alone depends on the argument parser.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/spelling.h"
#include "cli/console.h"
#include "cli/exit_status.h"
#include "frontends/scenario/read/reader.h"

namespace shardcheck::cli {

struct Option {
  std::string name;  // "-o,--out"; without dashes, a positional argument, which is required
  std::variant<bool*, int*, std::string*, Words*> target;
  std::string value_name;
  std::string help;
  bool required = false;
  int least = 0;  // of an integer
  int most = 0;
  bool is_hidden = false;  // from the help
};

struct Usage {
  std::string name;
  std::string summary;
  std::vector<Option> options;
  Words examples;
  Words* passed_on = nullptr;  // if set, takes all that follows the positional argument, unparsed
  std::optional<std::string> launcher;  // a word before that argument which is passed over
};

class Command {
 public:
  virtual ~Command() = default;

  // The options point into this object.
  virtual Usage usage() = 0;
  // May throw InputError or CannotRun.
  virtual ExitStatus execute(Console& out, Console& err) = 0;
};

std::unique_ptr<Command> make_run_command();
std::unique_ptr<Command> make_explain_command();
std::unique_ptr<Command> make_sweep_command();
std::unique_ptr<Command> make_shrink_command();
std::unique_ptr<Command> make_import_command();
std::unique_ptr<Command> make_torch_command();
std::unique_ptr<Command> make_diagnose_command();

// Options that several commands share.

inline Option set_option(ReadOptions& options) {
  return {"--set", &options.overrides, "KEY=VALUE", "Override a key, such as parallel.tp=4"};
}
inline Option no_faults_option(ReadOptions& options) {
  return {"--no-faults", &options.no_faults, "", "Drop the scenario's faults and expect"};
}
inline Option workers_option(int& workers) {
  constexpr int kMostWorkers = 1024;
  return {"--workers", &workers, "N",         "Threads to work on (default: one for each core)",
          false,       1,        kMostWorkers};
}

}  // namespace shardcheck::cli
