// NCCL connects two ranks when they first use a direction, and holds the host until both have come.
#pragma once

#include <nccl.h>

#include <map>
#include <set>

#include "tests/real/double/mailbox.h"

namespace gpu_double {

// One rank's connections in one communicator.
class Handshakes {
 public:
  enum Use : std::uint8_t { kSend = 1, kReceive = 2, kCollective = 4 };

  Handshakes(int rank, int size) : rank_(rank), size_(size) {}

  void need(int peer, Use use) {
    if (peer != rank_ && known_.emplace(peer, use).second) wanted_[peer] |= use;
  }

  // Offers the peers all that has been needed since the last call.
  void begin(Mailbox& mailbox) {
    for (const auto& [peer, uses] : std::exchange(wanted_, {})) {
      const auto offer = [&, to = peer](unsigned own, char out, char in) {
        if (own == 0) return;
        Mailbox::put(mailbox.next_to(to, out), {std::byte(own)});
        awaited_.emplace(mailbox.next_from(to, in), mirrored(own));
      };
      offer(uses & kCollective, 'C', 'C');
      // With the rank halfway round the ring, both directions go in one message.
      if (2 * std::abs(peer - rank_) == size_) {
        offer(uses & (kSend | kReceive), 'B', 'B');
      } else {
        offer(uses & kSend, 'S', 'R');
        offer(uses & kReceive, 'R', 'S');
      }
    }
  }

  ncclResult_t poll() {
    while (!awaited_.empty()) {
      const std::optional<Bytes> answer = Mailbox::take(awaited_.begin()->first);
      if (!answer) return ncclInProgress;
      if (answer->front() != std::byte(awaited_.begin()->second)) return ncclInternalError;
      awaited_.erase(awaited_.begin());
    }
    return ncclSuccess;
  }

 private:
  static unsigned mirrored(unsigned uses) {
    return uses == kSend || uses == kReceive ? uses ^ (kSend | kReceive) : uses;
  }

  int rank_;
  int size_;
  std::set<std::pair<int, Use>> known_;
  std::map<int, unsigned> wanted_;           // by peer
  std::map<std::string, unsigned> awaited_;  // by message: the uses that it must offer
};

}  // namespace gpu_double
