// A scenario with no model: a list of calls. Each rank runs the lines that name it, in order.
#pragma once

#include <string>
#include <vector>

#include "core/comm/call.h"

namespace shardcheck {

struct ProgramCall {
  Op op = Op::kBarrier;
  int group = -1;  // index into Program::groups; -1: the world
  // Elements; for all_gather, reduce_scatter and an even all_to_all, of one rank's piece.
  std::int64_t count = 1;
  DType dtype = DType::kFp32;
  ReduceOp reduce_op = ReduceOp::kSum;
  GlobalRank peer;  // or the root; not checked against the group, since that is a finding
  std::vector<std::int64_t> send_counts;
  std::vector<std::int64_t> recv_counts;
};

enum class LineKind : std::uint8_t {
  kCalls,  // one call, or a batch
  kWait,
  kRead,   // reads the buffers of the call that `handle` names
  kWrite,  // writes them
  kFail,   // throws `message`
};

struct ProgramLine {
  Ranks ranks;  // sorted
  LineKind kind = LineKind::kCalls;
  std::vector<ProgramCall> calls;
  bool batch = false;
  std::string handle;  // of kCalls: makes it asynchronous
  std::string message;
  int step = 0;      // optional label
  std::string site;  // optional label
};

struct Program {
  int world_size = 1;
  // Every rank creates all of these, in order, before the first line.
  std::vector<Group> groups;
  std::vector<ProgramLine> lines;
};

}  // namespace shardcheck
