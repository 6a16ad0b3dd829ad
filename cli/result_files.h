// The output files that the commands share.
#pragma once

#include "base/atomic_file.h"
#include "base/json.h"
#include "check/calls/timeline.h"
#include "cli/command.h"
#include "reports/chrome_trace.h"

namespace shardcheck::cli {

// Throws if `path` is one of the inputs, or in a folder that does not exist.
void check_output_path(std::string_view option, const std::string& path, const Words& inputs);

// Each path but the scenario's may be "-", for standard output.
class ResultFiles {
 public:
  Option json_option() {
    return {"--json", &json_, "FILE", "Write the results as JSON; - is standard output"};
  }
  Option junit_option() { return {"--junit", &junit_, "FILE", "Write the results as JUnit XML"}; }
  Option report_option() {
    return {"--report", &report_, "FILE", "Write the results as one HTML page, with drawings"};
  }
  Option trace_option() {
    return {"--trace", &trace_, "FILE", "Write every call as a Chrome trace, for Perfetto"};
  }

  // The command writes this one itself.
  Option scenario_option(std::string help) {
    return {"--emit-scenario", &scenario_, "FILE", std::move(help)};
  }
  const std::string& scenario_path() const { return scenario_; }

  bool wanted() const { return !paths().empty(); }
  Drawings drawings() const { return {.timeline = !report_.empty(), .trace = !trace_.empty()}; }
  // The text then goes to standard error.
  bool takes_stdout() const;
  bool is_file(const std::string& file) const;

  // Refuses, before any time is spent, what could not be written or would overwrite one of
  // `inputs`.
  void check(const Words& inputs) const;
  void add_trace(const Result& result) { calls_.add(result); }
  // `document` holds `results` and `errors`; this adds the format's version.
  void write(const Json& document, Console& out) const;

 private:
  // Of the options that were given, with their names.
  std::vector<std::pair<std::string_view, std::string>> paths() const;

  std::string json_;
  std::string junit_;
  std::string report_;
  std::string trace_;
  std::string scenario_;
  ChromeTrace calls_;
};

// Where a command that makes a scenario puts it: standard output, or the file of --output.
class ScenarioOutput {
 public:
  Option option() {
    return {"-o,--output", &path_, "FILE", "Write the scenario here, not to standard output"};
  }

  // Call before the work, which a wrong path would waste.
  void check(const std::string& input) const { check_output_path("--output", path_, {input}); }

  void write(std::string_view scenario, Console& out) const {
    if (path_ == "-") return out.write(scenario);
    write_file_atomically(path_, scenario);
  }

 private:
  std::string path_ = "-";
};

}  // namespace shardcheck::cli
