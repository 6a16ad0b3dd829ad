#include <fmt/core.h>

#include "base/text_file.h"
#include "cli/result_files.h"
#include "cli/result_text.h"
#include "cli/text.h"
#include "frontends/scenario/shrink/shrink.h"

namespace shardcheck::cli {
namespace {

std::string describe_size(const Scenario& scenario) {
  if (const auto* program = std::get_if<Program>(&scenario.work)) {
    return join({count_of(program->world_size, "rank"),
                 count_of(std::ssize(program->lines), "line"),
                 count_of(std::ssize(program->groups), "group")});
  }
  const Job& job = std::get<Job>(scenario.work);
  Words parts{describe_mesh(job.launches.front().parallel)};
  if (job.launches.size() > 1) parts.push_back("then " + describe_mesh(job.launches[1].parallel));
  parts.push_back(count_of(job.model.layers, job.model.optimizer_only() ? "parameter" : "layer"));
  if (!job.model.optimizer_only()) parts.push_back(fmt::format("hidden {}", job.model.hidden));
  parts.push_back(count_of(job.steps(), "step"));
  parts.push_back(count_of(std::ssize(scenario.faults), "fault"));
  return join(parts);
}

class ShrinkCommand final : public Command {
 public:
  Usage usage() override {
    return {"shrink",
            "Find the smallest scenario with the same finding",
            {{"FILE", &file_, "", "A scenario that has a finding"},
             output_.option(),
             set_option(read_options_),
             workers_option(workers_)},
            {"shardcheck shrink hang.json -o small.json"}};
  }

  ExitStatus execute(Console& out, Console& err) override {
    output_.check(file_);
    const Shrunk shrunk =
        shrink_scenario(read_input_file(file_), file_, read_options_, {.workers = workers_});
    output_.write(shrunk.text, out);
    err.write(fmt::format("{}: shrunk in {}\n{}",
                          err.styled(Style::kBold, shrunk.original.scenario.name),
                          count_of(shrunk.runs, "run"),
                          format_table({{"from", describe_size(shrunk.original.scenario)},
                                        {"", result_in_brief(shrunk.original.result)},
                                        {"to", describe_size(shrunk.smallest.scenario)},
                                        {"", result_in_brief(shrunk.smallest.result)}})));
    return ExitStatus::kAsExpected;
  }

 private:
  std::string file_;
  ScenarioOutput output_;
  ReadOptions read_options_;
  int workers_ = 0;
};

}  // namespace

std::unique_ptr<Command> make_shrink_command() { return std::make_unique<ShrinkCommand>(); }

}  // namespace shardcheck::cli
