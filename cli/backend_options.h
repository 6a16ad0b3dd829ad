// The options that choose where ranks run.
#pragma once

#include "cli/command.h"
#include "frontends/scenario/run/backend_set.h"

namespace shardcheck::cli {

class BackendArguments {
 public:
  Option names_option();
  Option timeout_option();
  Option rendezvous_option();

  // Throws InputError.
  BackendOptions parse() const;
  // What a command needs to run in the same way again, with a leading space.
  std::string as_typed() const;

  // Both say whose result this is, and are empty if only the simulator runs.
  std::string heading(const Result& result, const Console& console) const;
  std::string suffix(const Result& result) const;

 private:
  bool is_default() const { return names_ == "sim"; }

  std::string names_ = "sim";
  BackendOptions options_;
};

}  // namespace shardcheck::cli
