#include <fmt/core.h>

#include <csignal>

#include "base/atomic_file.h"
#include "base/errors.h"
#include "base/lists.h"
#include "check/text/wording.h"
#include "cli/command.h"
#include "cli/result_files.h"
#include "cli/result_text.h"
#include "cli/text.h"
#include "cli/torchrun_options.h"
#include "frontends/scenario/read/writer.h"
#include "frontends/scenario/reenact.h"
#include "frontends/torch/run_script.h"
#include "reports/result_json.h"

namespace shardcheck::cli {
namespace {

constexpr int kLongestTimeout = 7 * 24 * 3600;
constexpr int kMostOracleSteps = 100'000;

class TorchCommand final : public Command {
 public:
  Usage usage() override {
    Usage usage{
        "torch",
        "Run a PyTorch script on simulated ranks and check it",
        {{"SCRIPT", &options_.script, "", "The script; all that follows is passed to it"},
         {"--python", &options_.python, "EXE", "The interpreter (default: python3)"},
         {"-m,--module", &options_.is_module, "", "SCRIPT names a module, as with python -m"},
         {"--preload", &options_.preload, "MODULE", "Import this once, before the ranks fork"},
         {"--oracle", &options_.oracle, "", "Compare the training with one device"},
         {"--oracle-steps", &options_.oracle_steps, "N", "Steps to compare (default: 10)", false, 1,
          kMostOracleSteps},
         {"--reference-args", &options_.reference_arguments, "ARGS",
          "The script's arguments as one process, such as \"--tp 1 --pp 1\""},
         {"--timeout", &options_.timeout_seconds, "SECONDS",
          "Give up after this long without a call (default: 60)", false, 1, kLongestTimeout},
         {"--hash-seeds", &options_.hash_seeds, "N",
          "Hash seeds among the ranks; each costs an import (default: 2)", false, 1,
          kMostProcesses},
         {"--no-races", &options_.no_races, "", "Do not watch each tensor operation; faster"},
         files_.scenario_option("Save the calls as a program scenario"),
         files_.json_option(),
         files_.junit_option(),
         files_.report_option(),
         files_.trace_option()},
        {"shardcheck torch --nproc 8 train.py --batch-size 4",
         "shardcheck torch --nproc 4 --python .venv/bin/python --oracle train.py"},
        &options_.arguments,
        "torchrun"};
    const std::vector<Option> layout = torchrun_.options();
    usage.options.insert(usage.options.begin() + 1, layout.begin(), layout.end());
    return usage;
  }

  ExitStatus execute(Console& out, Console& err) override {
    files_.check({options_.script});
    if (!options_.oracle && !options_.reference_arguments.empty()) {
      throw InputError("--reference-args needs --oracle");
    }
    const Words notes = torchrun_.apply(options_);
    options_.output_to_stderr = files_.takes_stdout();
    torch::ScriptRun run = torch::run_script(options_);
    Result& result = run.result;
    append(result.notes, notes);
    draw_calls(run.histories, files_.drawings(), result);
    files_.add_trace(result);

    Console& reader = files_.takes_stdout() ? err : out;
    const std::vector<Detail> stacks = stack_rows(run.stacks, run.stacks.size());
    const auto table = transformed(stacks, [](const Detail& row) {
      return Words{row.label, row.text};
    });
    reader.write(fmt::format("{}: {}\n{}{}", reader.styled(Style::kBold, result.name),
                             count_of(result.world_size, "rank"),
                             outcome_text(result, command_line(), reader), format_table(table)));
    Json json = result_json(result, options_.script, command_line());
    json["stacks"] = stacks;
    files_.write({{"results", Json::array({std::move(json)})}, {"errors", Json::array()}}, out);
    if (!files_.scenario_path().empty()) {
      write_file_atomically(files_.scenario_path(),
                            program_scenario_text(program_of(run.histories), result.name));
    }
    if (run.was_interrupted) std::raise(SIGINT);
    return status_of(result);
  }

 private:
  // With the options that bear on the result.
  std::string command_line() const {
    const torch::ScriptOptions defaults;
    Words words{"shardcheck", "torch"};
    const auto add_if = [&words](bool given, const Words& option) {
      if (given) append(words, option);
    };
    add_if(options_.as_torchrun, {"--nproc", std::to_string(options_.world_size / options_.nodes)});
    add_if(options_.nodes != defaults.nodes, {"--nnodes", std::to_string(options_.nodes)});
    add_if(options_.hash_seeds != defaults.hash_seeds,
           {"--hash-seeds", std::to_string(options_.hash_seeds)});
    add_if(options_.python != defaults.python, {"--python", options_.python});
    for (const std::string& module : options_.preload) append(words, {"--preload", module});
    add_if(options_.oracle, {"--oracle"});
    add_if(options_.oracle_steps != defaults.oracle_steps,
           {"--oracle-steps", std::to_string(options_.oracle_steps)});
    add_if(!options_.reference_arguments.empty(),
           {"--reference-args", options_.reference_arguments});
    add_if(options_.timeout_seconds != defaults.timeout_seconds,
           {"--timeout", std::to_string(options_.timeout_seconds)});
    add_if(options_.no_races, {"--no-races"});
    add_if(options_.is_module, {"--module"});
    words.push_back(options_.script);
    append(words, options_.arguments);
    return join(transformed(words, shell_quote), " ");
  }

  torch::ScriptOptions options_;
  TorchrunOptions torchrun_;
  ResultFiles files_;
};

}  // namespace

std::unique_ptr<Command> make_torch_command() { return std::make_unique<TorchCommand>(); }

}  // namespace shardcheck::cli
