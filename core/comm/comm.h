// One rank's view of the network.
#pragma once

#include <span>

#include "core/comm/call.h"

namespace shardcheck {

// A started call, or batch of calls. The default one is already complete.
struct Work {
  std::int64_t id = -1;
};

class Comm {
 public:
  virtual ~Comm() = default;

  virtual GlobalRank rank() const = 0;
  virtual const Group& world() const = 0;

  // Every rank calls this, member or not, in one order. The world, and a group of one rank,
  // need no creating.
  virtual void create_groups(const GroupSplit& split, const Label& label) = 0;

  // Starts one collective, or a batch of sends and receives, and returns at once.
  virtual Work start(std::span<const Call> calls) = 0;
  // Blocks until the work, and all that it runs behind, is complete. Collectives and batches run
  // in order within a group; a lone send or recv runs in order only with others to its peer.
  virtual void wait(Work work) = 0;
  // Starts and waits.
  virtual void run(std::span<const Call> calls) = 0;

  // Says where the rank now is, for the report of a race or a failure.
  virtual void mark(const Label& label) = 0;
  // States a fact that may explain the rank's behaviour, such as "has no trainable parameters".
  virtual void note(std::string_view fact) = 0;
};

}  // namespace shardcheck
