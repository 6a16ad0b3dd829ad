// The arguments of one communication call.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "core/comm/group.h"
#include "core/comm/tensor.h"

namespace shardcheck {

enum class Op : std::uint8_t {
  kAllReduce,
  kReduce,
  kBroadcast,
  kAllGather,
  kReduceScatter,
  kAllToAll,
  kBarrier,
  kSend,
  kRecv,
  kCreateGroup,
};
constexpr auto names_of(Op /*unused*/) {
  return std::array{"all_reduce", "reduce",  "broadcast", "all_gather", "reduce_scatter",
                    "all_to_all", "barrier", "send",      "recv",       "new_group"};
}

constexpr bool is_transfer(Op op) { return op == Op::kSend || op == Op::kRecv; }
constexpr bool has_root(Op op) { return op == Op::kReduce || op == Op::kBroadcast; }
constexpr bool reduces(Op op) {
  return op == Op::kAllReduce || op == Op::kReduce || op == Op::kReduceScatter;
}

enum class ReduceOp : std::uint8_t { kSum, kAvg, kMax, kMin, kProd };
constexpr auto names_of(ReduceOp /*unused*/) {
  return std::array{"sum", "avg", "max", "min", "prod"};
}

// Where in its program a rank is. A correct engine run never gives two calls on one group the
// same label, and matched collectives have equal labels.
struct Label {
  int step = 0;  // from 1; 0 is set-up, or unknown
  std::string_view site;
  std::string_view subject;  // the tensor, block or group concerned
  int microbatch = -1;
  int instance = 0;  // tells apart calls that agree in all else
};

// all_reduce, reduce and broadcast work in place on `output`. A send has only `input`, a recv only
// `output`. Pieces of the larger buffer of all_gather, reduce_scatter and all_to_all are in group
// order.
struct Call {
  Op op = Op::kBarrier;
  Group group;
  Tensor input;
  Tensor output;
  ReduceOp reduce_op = ReduceOp::kSum;
  GlobalRank peer;  // or the root
  // all_to_all: elements for and from each member. Empty: equal pieces.
  std::vector<std::int64_t> send_counts;
  std::vector<std::int64_t> recv_counts;
  Label label;
  bool batched = false;  // makes a send or recv that is started alone a batch of one
};

}  // namespace shardcheck
