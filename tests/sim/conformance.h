// What every Comm must do with data, as rank functions for a world of four.
#pragma once

#include <gtest/gtest.h>

#include "tests/sim/helpers.h"

namespace shardcheck::conformance {

constexpr int kWorldSize = 4;

inline void reductions(Comm& comm) {
  const double rank = comm.rank().value;
  const std::pair<ReduceOp, Numbers> cases[] = {{ReduceOp::kSum, {10, -12}},
                                                {ReduceOp::kAvg, {2.5, -3}},
                                                {ReduceOp::kMax, {4, 0}},
                                                {ReduceOp::kMin, {1, -6}},
                                                {ReduceOp::kProd, {24, 0}}};
  for (const auto& [op, expected] : cases) {
    for (const DType dtype : {DType::kFp64, DType::kFp32, DType::kBf16, DType::kInt32}) {
      Call call = all_reduce(comm.world(), tensor_of({rank + 1, -2 * rank}, dtype));
      call.reduce_op = op;
      run(comm, call);
      EXPECT_EQ(read_values(call.output), (Numbers{round_to(dtype, expected[0]), expected[1]}));
    }
  }
}

inline void roots_are_global_ranks(Comm& comm) {
  const Group odd = create_group(comm, "odd", {1, 3});
  const double rank = comm.rank().value;
  if (!odd.rank_of(comm.rank())) return;
  const Tensor shared = tensor_of({rank});
  run(comm, broadcast(odd, shared, 3));
  EXPECT_EQ(read_values(shared), Numbers{3});
  const Tensor total = tensor_of({rank});
  run(comm, {.op = Op::kReduce, .group = odd, .output = total, .peer = {1}});
  EXPECT_EQ(read_values(total), Numbers{rank == 1 ? 4.0 : 3.0});
}

inline void gather_and_scatter_in_place(Comm& comm) {
  const double rank = comm.rank().value;
  const Tensor whole = zeros(4);
  const Tensor own = whole.slice(comm.rank().value, 1);
  write_values(own, {rank + 1});
  comm.wait(
      start(comm, {.op = Op::kAllGather, .group = comm.world(), .input = own, .output = whole}));
  EXPECT_EQ(read_values(whole), (Numbers{1, 2, 3, 4}));
  run(comm, {.op = Op::kReduceScatter, .group = comm.world(), .input = whole, .output = own});
  EXPECT_EQ(read_values(own), Numbers{4 * (rank + 1)});
}

inline void all_to_all(Comm& comm) {
  const int rank = comm.rank().value;
  const double tens = 10.0 * rank;
  Call call{.op = Op::kAllToAll,
            .group = comm.world(),
            .input = tensor_of({tens, tens + 1, tens + 2, tens + 3}),
            .output = zeros(4)};
  run(comm, call);
  EXPECT_EQ(read_values(call.output), (Numbers{0.0 + rank, 10.0 + rank, 20.0 + rank, 30.0 + rank}));

  // Rank r sends r elements to everyone, so rank 0 sends nothing and must still take part.
  call.input = tensor_of(Numbers(4 * rank, rank));
  call.output = zeros(6);
  call.send_counts.assign(4, rank);
  call.recv_counts = {0, 1, 2, 3};
  run(comm, call);
  EXPECT_EQ(read_values(call.output), (Numbers{1, 2, 2, 3, 3, 3}));
}

inline void batches_keep_order_per_peer(Comm& comm) {
  const int rank = comm.rank().value;
  const int before = (rank + 3) % 4;
  const Group& world = comm.world();
  const Tensor got = zeros(2);
  comm.run(std::array{send_to(world, tensor_of({1.0 * rank}), (rank + 1) % 4),
                      send_to(world, tensor_of({10.0 + rank}), (rank + 1) % 4),
                      recv_from(world, got.slice(0, 1), before),
                      recv_from(world, got.slice(1, 1), before)});
  EXPECT_EQ(read_values(got), (Numbers{1.0 * before, 10.0 + before}));
}

inline void a_call_sees_the_results_ahead_of_it(Comm& comm) {
  const Tensor values = tensor_of({1, 2, 3});
  start(comm, all_reduce(comm.world(), values.slice(0, 2)));
  comm.wait(start(comm, all_reduce(comm.world(), values.slice(1, 2))));
  EXPECT_EQ(read_values(values), (Numbers{4, 32, 12}));
}

inline void empty_and_lone_calls_take_no_position(Comm& comm) {
  const Tensor copied = zeros(1);
  if (comm.rank().value == 2) {
    run(comm, all_reduce(comm.world(), zeros(0)));
    const Group self("self", {comm.rank()});
    run(comm, {.op = Op::kAllGather, .group = self, .input = tensor_of({7}), .output = copied});
  }
  run(comm, all_reduce(comm.world(), copied));
  EXPECT_EQ(read_values(copied), Numbers{7});
}

struct Case {
  const char* name;
  void (*rank_main)(Comm&);
};

inline constexpr Case kCases[] = {
    {"Reductions", reductions},
    {"RootsAreGlobalRanks", roots_are_global_ranks},
    {"GatherAndScatterInPlace", gather_and_scatter_in_place},
    {"AllToAll", all_to_all},
    {"BatchesKeepOrderPerPeer", batches_keep_order_per_peer},
    {"ACallSeesTheResultsAheadOfIt", a_call_sees_the_results_ahead_of_it},
    {"EmptyAndLoneCallsTakeNoPosition", empty_and_lone_calls_take_no_position}};

}  // namespace shardcheck::conformance
