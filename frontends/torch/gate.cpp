#include "frontends/torch/gate.h"

#include <algorithm>

namespace shardcheck::torch {

bool Gate::admits(GlobalRank rank, const Request& request) {
  if (is_local(request)) return true;
  const Signature& own = request.signature;
  const bool receives = own.op == Op::kRecv;
  std::pair ends{-1, -1};
  if (is_transfer(own.op)) ends = {rank.value, own.peer.value};
  if (receives) std::swap(ends.first, ends.second);
  Sequence& sequence = sequences_[{request.group.id(), ends.first, ends.second}];
  const std::size_t position = sequence.made[{rank, receives}]++ - sequence.complete;
  if (position == sequence.open.size()) sequence.open.emplace_back();
  std::vector<Arrival>& arrivals = sequence.open[position];

  const GroupRank place = request.group.rank_of(rank).value();
  const auto fits = [&](const Arrival& other) {
    const Pieces theirs = other.request.pieces();
    return theirs.to(place.value) == request.pieces().from(other.place.value) &&
           theirs.from(place.value) == request.pieces().to(other.place.value);
  };
  const bool agrees =
      arrivals.empty() || (shared_part(arrivals.front().request.signature) == shared_part(own) &&
                           (own.op != Op::kAllToAll || std::ranges::all_of(arrivals, fits)));
  if (!agrees) return false;
  arrivals.push_back({place, request});
  if (position == 0 && std::ssize(arrivals) == (is_transfer(own.op) ? 2 : request.group.size())) {
    sequence.open.pop_front();
    ++sequence.complete;
  }
  return true;
}

}  // namespace shardcheck::torch
