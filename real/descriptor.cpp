#include "real/descriptor.h"

#include <poll.h>
#include <unistd.h>

namespace shardcheck::real {

Descriptor::~Descriptor() {
  if (number_ >= 0) close(number_);
}

bool Descriptor::readable_within(Seconds limit) const {
  pollfd wanted{.fd = number_, .events = POLLIN};
  return poll(&wanted, 1, static_cast<int>(1000 * limit.count())) > 0;
}

}  // namespace shardcheck::real
