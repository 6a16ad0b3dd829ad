// Holds each call of a real rank against those that its partners have made so far, before the
// library sees it. It waits for nobody: the first to come is let through, and a later one that
// disagrees is not. So the library never has two calls that disagree.
#pragma once

#include <deque>
#include <map>

#include "core/comm/request.h"

namespace shardcheck::torch {

class Gate {
 public:
  bool admits(GlobalRank rank, const Request& request);

 private:
  struct Arrival {
    GroupRank place;
    Request request;
  };
  // The collectives of a group, or the transfers from one of its ranks to another.
  struct Sequence {
    std::map<std::pair<GlobalRank, bool>, std::size_t> made;  // by rank, and whether it receives
    std::size_t complete = 0;
    std::deque<std::vector<Arrival>> open;
  };

  std::map<std::tuple<std::uint64_t, int, int>, Sequence> sequences_;
};

}  // namespace shardcheck::torch
