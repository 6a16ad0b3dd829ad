// Where a command that makes a scenario puts it: standard output, or the file of --output.
#pragma once

#include "base/atomic_file.h"
#include "cli/command.h"
#include "cli/result_files.h"

namespace shardcheck::cli {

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
