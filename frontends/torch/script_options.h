#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "base/names.h"
#include "base/own_files.h"

namespace shardcheck::torch {

// kAuto is NCCL where PyTorch sees a GPU, and else Gloo.
enum class Backend : std::uint8_t { kSim, kGloo, kNccl, kAuto };
constexpr auto names_of(Backend /*unused*/) { return std::array{"sim", "gloo", "nccl", "auto"}; }

struct ScriptOptions {
  Backend backend = Backend::kSim;
  std::string script;  // a file, or with `is_module` a module's name
  std::vector<std::string> arguments;
  int world_size = 1;
  int nodes = 1;
  int hash_seeds = 2;  // and so fork servers, among which the ranks are dealt
  int master_port = 29500;
  bool as_torchrun = true;  // or else as `python SCRIPT`, which may start its own ranks
  std::string spawned;      // the file that says what such ranks run, in place of SCRIPT
  // In a launcher's job, what the script gets of torchrun's, where the launcher has not set them.
  std::map<std::string, std::string> launcher_variables;
  std::string python = own_interpreter().empty() ? "python3" : own_interpreter();
  int forked_by =
      -1;  // a socket to the Python process that forks the servers, in place of `python`
  bool allow_buffering = false;
  std::vector<std::string> preload;  // modules to import once, before the fork
  std::string reference_arguments;   // of the oracle's rerun, as a shell would be given them
  int timeout_seconds = 60;          // without progress
  int oracle_steps = 10;
  bool is_module = false;
  bool oracle = false;
  bool no_races = false;
  bool output_to_stderr = false;  // the ranks' standard output too

  std::filesystem::path folder() const {
    return is_module ? "." : std::filesystem::path(script).parent_path();
  }
  // For the oracle's further launches.
  ScriptOptions on_simulator() const {
    ScriptOptions simulated = *this;
    simulated.backend = Backend::kSim;
    simulated.launcher_variables.clear();
    return simulated;
  }
};

}  // namespace shardcheck::torch
