#include <fmt/core.h>

#include <climits>
#include <csignal>

#include "base/atomic_file.h"
#include "base/errors.h"
#include "base/lists.h"
#include "check/text/wording.h"
#include "cli/annotations.h"
#include "cli/backend_options.h"
#include "cli/command.h"
#include "cli/heap.h"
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
        "Run a PyTorch script on simulated or real ranks and check it",
        {{"SCRIPT", &options_.script, "", "The script; all that follows is passed to it"},
         {"--python", &options_.python, "EXE", "The interpreter (default: python3)"},
         {"-m,--module", &options_.is_module, "", "SCRIPT names a module, as with python -m"},
         {"--preload", &options_.preload, "MODULE", "Import this once, before the ranks fork"},
         {"--backend", &backend_names_, "NAME[,NAME]",
          "sim (default), gloo, nccl or auto; several are also compared with each other"},
         rendezvous_option(rendezvous_),
         {.name = "--as-rank", .target = &is_a_rank_, .is_hidden = true},
         {.name = "--forked-by", .target = &options_.forked_by, .most = INT_MAX, .is_hidden = true},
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
         {"--allow-buffering", &options_.allow_buffering, "",
          "Let a small send end before its receive is posted"},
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
    if (!options_.oracle && !options_.reference_arguments.empty()) {
      throw InputError("--reference-args needs --oracle");
    }
    const Words notes = torchrun_.apply(options_);
    options_.output_to_stderr = files_.takes_stdout();
    torch::check_script(options_);
    const std::optional<real::OuterJob> job = find_job();
    if (job) torch::adopt_job(*job, options_);
    if (job && job->rank > 0) {
      options_.backend = real_backend();
      return static_cast<ExitStatus>(torch::follow(*job, options_));
    }
    files_.check({options_.script});
    if (options_.oracle) keep_freed_memory();
    std::optional<torch::Followers> followers;
    if (job) followers.emplace(*job);

    // The real ranks go first, since a launcher's are waiting.
    std::vector<torch::ScriptRun> runs(backends_.size());
    for (const bool is_real : {true, false}) {
      for (std::size_t index = 0; index < runs.size(); ++index) {
        if ((backends_[index] != "sim") != is_real) continue;
        torch::ScriptOptions own = options_;
        own.backend = parse_name<torch::Backend>(backends_[index]).value();
        if (!is_real) own.launcher_variables.clear();
        runs[index] = torch::run_script(own, is_real && followers ? &*followers : nullptr);
        append(runs[index].result.notes, notes);
        if (runs[index].was_interrupted) return report(std::span(&runs[index], 1), out, err);
      }
    }
    const ExitStatus status = report(runs, out, err);
    if (followers) followers->release(static_cast<int>(status));
    return status;
  }

 private:
  // The launcher's job that this process is a rank of. It settles the backends too.
  std::optional<real::OuterJob> find_job() {
    if (!rendezvous_.empty()) real::check_host_and_port(rendezvous_);
    const auto parse = [this] {
      backends_ = parse_backends(backend_names_.empty() ? "sim" : backend_names_,
                                 {"sim", "gloo", "nccl", "auto"});
    };
    parse();
    const bool asks_for_real = backends_ != Words{"sim"};
    std::optional<real::OuterJob> job;
    if (asks_for_real || is_a_rank_) job = real::find_launcher(rendezvous_);
    // A job of one is a shell from srun --pty, unless this stands in for its script.
    if (job && job->size == 1 && (!is_a_rank_ || options_.as_torchrun)) job.reset();
    if (!job && !rendezvous_.empty()) {
      throw InputError("--rendezvous is for a real backend, in a job of torchrun, srun or mpirun");
    }
    if (!job) return job;
    if (backend_names_.empty()) backends_ = {"auto"};
    if (options_.as_torchrun) {
      throw InputError(
          fmt::format("{} has started the ranks; leave out --nproc and --nnodes", job->launcher));
    }
    if (std::ssize(backends_) - std::ranges::count(backends_, "sim") != 1) {
      throw InputError(
          fmt::format("--backend: the ranks of {} need gloo or nccl, and not both", job->launcher));
    }
    return job;
  }

  torch::Backend real_backend() const {
    return parse_name<torch::Backend>(backends_[backends_.front() == "sim" ? 1 : 0]).value();
  }

  ExitStatus report(std::span<torch::ScriptRun> runs, Console& out, Console& err) {
    Console& reader = files_.takes_stdout() ? err : out;
    ExitStatus status = ExitStatus::kAsExpected;
    Json results = Json::array();
    for (torch::ScriptRun& run : runs) {
      if (&run != &runs.front()) torch::compare_runs(runs.front(), run);
      Result& result = run.result;
      const bool names_backend = backends_ != Words{"sim"};
      draw_calls(run.histories, files_.drawings(), result);
      files_.add_trace({.name = result.name + (names_backend ? " on " + result.backend : ""),
                        .trace = result.trace});
      const std::vector<Detail> stacks = stack_rows(run.stacks, run.stacks.size());
      const auto table = transformed(stacks, [](const Detail& row) {
        return Words{row.label, row.text};
      });
      const std::string title = (names_backend ? "[" + result.backend + "] " : "") + result.name;
      const std::string command = command_line(result.backend);
      reader.write(fmt::format("{}: {}\n{}{}", reader.styled(Style::kBold, title),
                               count_of(result.world_size, "rank"),
                               outcome_text(result, command, reader), format_table(table)));
      reader.write(annotations(result, options_.folder()));
      results.push_back(result_json(result, options_.script, command));
      results.back()["stacks"] = stacks;
      status = worse_of(status, status_of(result));
    }
    files_.write({{"results", std::move(results)}, {"errors", Json::array()}}, out);
    const torch::ScriptRun& first = runs.front();
    if (!files_.scenario_path().empty()) {
      write_file_atomically(files_.scenario_path(),
                            program_scenario_text(program_of(first.histories), first.result.name));
    }
    if (first.was_interrupted) std::raise(SIGINT);
    return status;
  }

  // With the options that bear on the result.
  std::string command_line(const std::string& backend) const {
    const torch::ScriptOptions defaults;
    Words words{"shardcheck", "torch"};
    const auto add_if = [&words](bool given, const Words& option) {
      if (given) append(words, option);
    };
    add_if(options_.as_torchrun, {"--nproc", std::to_string(options_.world_size / options_.nodes)});
    add_if(options_.nodes != defaults.nodes, {"--nnodes", std::to_string(options_.nodes)});
    add_if(options_.allow_buffering, {"--allow-buffering"});
    add_if(backend != "sim", {"--backend", backend});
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
  std::string backend_names_;
  Words backends_;
  std::string rendezvous_;
  bool is_a_rank_ = false;  // of a launcher's job, if there is one
  TorchrunOptions torchrun_;
  ResultFiles files_;
};

}  // namespace

std::unique_ptr<Command> make_torch_command() { return std::make_unique<TorchCommand>(); }

}  // namespace shardcheck::cli
