// The options of torchrun, so that its command line works as it is.
#pragma once

#include "cli/command.h"
#include "frontends/torch/script_options.h"

namespace shardcheck::cli {

constexpr int kMostProcesses = 1024;

class TorchrunOptions {
 public:
  // They point into this object.
  std::vector<Option> options();
  // Returns notes for the result. Throws InputError or CannotRun.
  Words apply(torch::ScriptOptions& options) const;

 private:
  std::string processes_;
  std::string nodes_;
  int master_port_ = 0;
  bool no_python_ = false;
  bool ignored_flag_ = false;
  Words ignored_values_;
};

}  // namespace shardcheck::cli
