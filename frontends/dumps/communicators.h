// Rebuilds a job's communicators, and the number of each rank, from NCCL's Init lines.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/comm/rank.h"
#include "frontends/dumps/log.h"

namespace shardcheck::traces {

struct LoggedCall {
  const Log* log = nullptr;
  const LogLine* line = nullptr;
  std::size_t communicator = 0;
};

// One device of one process.
struct Participant {
  LogProcess process;
  int device = 0;
  std::optional<int> launcher_rank;
  std::vector<std::size_t> communicators;
  std::vector<LoggedCall> calls;
  std::optional<std::size_t> creating;  // a communicator whose Init never completed
  std::string damaged_in;               // the file in which one of its lines is unreadable
  GlobalRank rank;
};

struct Communicator {
  int size = 0;
  bool created = false;                     // on some member, so all of them came
  std::map<int, std::size_t> participants;  // by rank in the communicator
};

struct LoggedJob {
  std::vector<Participant> participants;
  std::vector<Communicator> communicators;
  int world_size = 0;
  std::optional<std::size_t> world;  // the communicator that numbers the ranks
  bool numbered_by_guess = false;
  std::int64_t stray_calls = 0;  // on communicators that no Init line identifies
};

// The result points into `logs`. Throws InputError if they are of several runs.
LoggedJob rebuild_job(std::span<const Log> logs);

}  // namespace shardcheck::traces
