// One Python process that imports PyTorch and forks ranks, on this machine or on another.
// python/shardcheck/_launch/server.py is the other end.
#pragma once

#include "frontends/torch/message.h"
#include "frontends/torch/script_options.h"
#include "real/child.h"

namespace shardcheck::torch {

constexpr const char* kPackageVariable = "SHARDCHECK_PYTHON_DIR";
constexpr const char* kHashSeedVariable = "PYTHONHASHSEED";

// For the oracle's further launches.
struct ExtraLaunch {
  Words widened;        // the types that stand for float64, in the logic pass
  std::string scratch;  // the first server's
};

// What one process serves. It inherits the descriptors.
struct Assignment {
  std::vector<int> ranks;
  std::vector<real::Descriptor> sockets;    // each rank's, then those of the oracle's reruns
  int hash_seed = 0;                        // 0 leaves it to the user, or to chance
  std::optional<real::Descriptor> control;  // to rank 0's program, if that is another
  std::optional<real::Descriptor> forker;   // on which it is asked for the logic pass's server
};

struct Interpreter {
  // Starts one. Throws CannotRun.
  Interpreter(const ScriptOptions& options, const ExtraLaunch& extra, const Assignment& assignment);
  // One that another rank of a launcher's job has started.
  Interpreter(int rank, Channel channel) : remote_rank(rank), control(std::move(channel)) {}

  std::optional<int> remote_rank;
  bool is_lost = false;
  std::optional<real::Child> process;
  // Closes first, which tells it to end its ranks and pass on the last of their output.
  std::optional<Channel> control;
};

// Returns our end, and adds the other to `far_ends`, for a child to inherit.
real::Descriptor open_pair(std::vector<real::Descriptor>& far_ends);
// Each rank takes a socket here, and a socket, two pipes and a file in its server.
void allow_many_files();

}  // namespace shardcheck::torch
