#pragma once

#include "core/comm/signature.h"

namespace shardcheck {

// A Call whose buffers fit its op, in the form that a transport wants.
struct Request {
  Signature signature;
  Group group;
  Tensor source;  // what this rank contributes; undefined if nothing
  Tensor target;  // where its result goes; undefined if it gets none. May overlap `source`.
  PieceCounts counts;
  bool batched = false;
  bool blocking = false;  // the rank does nothing else until the call is complete

  Pieces pieces() const { return {signature.count / group.size(), &counts}; }
};

// Throws std::invalid_argument, naming the numbers, if the buffers do not fit the op.
Request make_request(const Call& call, GlobalRank caller);

// What every rank of `world` asks for when it creates the groups of `split`.
Request creation_request(const GroupSplit& split, const Group& world);

// The call's arguments, unchecked.
Signature signature_of(const Call& call);

// Whether a collective is over without any other rank: it is empty, or its group has one rank.
bool is_local(const Request& request);

}  // namespace shardcheck
