// A library and its devices, for the life of a rank process. Each rank program links one, from
// real/mpi or real/nccl, so the checker itself loads neither.
#pragma once

#include <memory>
#include <string>

#include "core/comm/device.h"
#include "real/watched_comm.h"

namespace shardcheck::real {

class Transport {
 public:
  virtual ~Transport() = default;

  virtual Device& device() = 0;
  // One line for the user: the library's version, and where the ranks run.
  virtual std::string describe() const = 0;
  // Called on rank 0 before each launch.
  virtual std::string make_ticket() = 0;
  // Called on the first `world_size` ranks, with that ticket.
  virtual std::unique_ptr<WatchedComm> open(int world_size, const std::string& ticket,
                                            RankLink& link) = 0;
};

// Throws, with the reason and the remedy, if this machine lacks what the library needs.
void check_machine();
// Every worker calls this, once.
std::unique_ptr<Transport> make_transport(const RankAssignment& assignment);

}  // namespace shardcheck::real
