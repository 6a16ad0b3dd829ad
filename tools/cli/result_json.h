// The result file that the checking commands share.
#pragma once

#include <string>

#include "config/value.h"
#include "core/result.h"
#include "tools/cli/command.h"

namespace shardcheck::cli {

// An object with every field of `result`, and the file and command that gave it.
Value result_json(const Result& result, const std::string& file, const std::string& command);

// The --json option and what it names.
class JsonOutput {
 public:
  Option option() {
    return {"--json", &path_, "FILE", "Write the results as JSON; - is standard output"};
  }
  bool wanted() const { return !path_.empty(); }
  // The text then goes to standard error.
  bool takes_stdout() const { return path_ == "-" || path_ == "/dev/stdout"; }
  bool is_file(const std::string& file) const;

  // Refuses, before any time is spent, a missing folder or a path that is one of `inputs`.
  void check(const Words& inputs) const;
  // Adds the format's version.
  void write(Value::Object document, Console& out) const;

 private:
  std::string path_;
};

}  // namespace shardcheck::cli
