#pragma once

#include <string>
#include <vector>

#include "base/own_files.h"

namespace shardcheck::torch {

struct ScriptOptions {
  std::string script;  // a file, or with `is_module` a module's name
  std::vector<std::string> arguments;
  int world_size = 1;
  int nodes = 1;
  int hash_seeds = 2;  // and so fork servers, among which the ranks are dealt
  int master_port = 29500;
  bool as_torchrun = true;  // or else as `python SCRIPT`, which may start its own ranks
  std::string spawned;      // the file that says what such ranks run, in place of SCRIPT
  std::string python = own_interpreter().empty() ? "python3" : own_interpreter();
  std::vector<std::string> preload;  // modules to import once, before the fork
  std::string reference_arguments;   // of the oracle's rerun, as a shell would be given them
  int timeout_seconds = 60;          // without progress
  int oracle_steps = 10;
  bool is_module = false;
  bool oracle = false;
  bool no_races = false;
  bool output_to_stderr = false;  // the ranks' standard output too
};

}  // namespace shardcheck::torch
