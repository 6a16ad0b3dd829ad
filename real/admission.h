// Lets a job's ranks in to the process that checks it, and nobody else.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "real/channel.h"
#include "real/launcher.h"

namespace shardcheck::real {

struct Arrival {
  Channel channel;
  std::string host;
};

// Every rank from `first_rank` on makes `connections` of them.
struct GuestList {
  Rendezvous rendezvous;
  int first_rank = 0;
  int size = 1;
  int connections = 1;
};

// By rank, then by connection. Whatever lacks the job's name and secret is dropped unread, and
// `meanwhile` is called now and then. Throws CannotRun if a rank does not come in time.
std::vector<std::vector<Arrival>> admit_ranks(const Descriptor& listener, const GuestList& guests,
                                              const std::function<void()>& meanwhile);

// The other end. Throws CannotRun unless it is let in.
Channel join_job(const Rendezvous& rendezvous, int rank, int connection);

}  // namespace shardcheck::real
