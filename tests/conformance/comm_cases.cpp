#include <array>

#include "tests/conformance/suites.h"
#include "tests/sim/helpers.h"

namespace shardcheck::conformance {
namespace {

void reductions(Comm& comm, Device& device) {
  const double rank = comm.rank().value;
  const std::pair<ReduceOp, Numbers> cases[] = {{ReduceOp::kSum, {10, -12}},
                                                {ReduceOp::kAvg, {2.5, -3}},
                                                {ReduceOp::kMax, {4, 0}},
                                                {ReduceOp::kMin, {1, -6}},
                                                {ReduceOp::kProd, {24, 0}}};
  for (const auto& [op, expected] : cases) {
    for (const DType dtype :
         {DType::kFp64, DType::kFp32, DType::kBf16, DType::kFp16, DType::kInt64, DType::kInt32}) {
      Call call = all_reduce(comm.world(), filled(device, {rank + 1, -2 * rank}, dtype));
      call.reduce_op = op;
      run(comm, call);
      require_values(device, call.output, {round_to(dtype, expected[0]), expected[1]});
    }
  }
}

void roots_are_global_ranks(Comm& comm, Device& device) {
  const Group odd = create_group(comm, "odd", {1, 3});
  const double rank = comm.rank().value;
  if (!odd.rank_of(comm.rank())) return;
  const Tensor shared = filled(device, {rank});
  run(comm, broadcast(odd, shared, 3));
  require_values(device, shared, {3});
  const Tensor total = filled(device, {rank});
  run(comm, {.op = Op::kReduce, .group = odd, .output = total, .peer = {1}});
  require_values(device, total, {rank == 1 ? 4.0 : 3.0});
}

void gather_and_scatter_in_place(Comm& comm, Device& device) {
  const double rank = comm.rank().value;
  const Tensor whole = device.allocate(4, DType::kFp32);
  const Tensor own = whole.slice(comm.rank().value, 1);
  device.upload(Numbers{rank + 1}, own);
  comm.wait(
      start(comm, {.op = Op::kAllGather, .group = comm.world(), .input = own, .output = whole}));
  require_values(device, whole, {1, 2, 3, 4});
  run(comm, {.op = Op::kReduceScatter, .group = comm.world(), .input = whole, .output = own});
  require_values(device, own, {4 * (rank + 1)});
}

void all_to_all(Comm& comm, Device& device) {
  const int rank = comm.rank().value;
  const double tens = 10.0 * rank;
  Call call{.op = Op::kAllToAll,
            .group = comm.world(),
            .input = filled(device, {tens, tens + 1, tens + 2, tens + 3}),
            .output = device.allocate(4, DType::kFp32)};
  run(comm, call);
  require_values(device, call.output, {0.0 + rank, 10.0 + rank, 20.0 + rank, 30.0 + rank});

  // Rank r sends r elements to everyone, so rank 0 sends nothing and must still take part.
  call.input = filled(device, Numbers(4 * rank, rank));
  call.output = device.allocate(6, DType::kFp32);
  call.send_counts.assign(4, rank);
  call.recv_counts = {0, 1, 2, 3};
  run(comm, call);
  require_values(device, call.output, {1, 2, 2, 3, 3, 3});
}

void batches_keep_order_per_peer(Comm& comm, Device& device) {
  const int rank = comm.rank().value;
  const int before = (rank + 3) % 4;
  const Group& world = comm.world();
  const Tensor got = device.allocate(2, DType::kFp32);
  comm.run(std::array{send_to(world, filled(device, {1.0 * rank}), (rank + 1) % 4),
                      send_to(world, filled(device, {10.0 + rank}), (rank + 1) % 4),
                      recv_from(world, got.slice(0, 1), before),
                      recv_from(world, got.slice(1, 1), before)});
  require_values(device, got, {1.0 * before, 10.0 + before});
}

void a_call_sees_the_results_ahead_of_it(Comm& comm, Device& device) {
  const Tensor values = filled(device, {1, 2, 3});
  start(comm, all_reduce(comm.world(), values.slice(0, 2)));
  comm.wait(start(comm, all_reduce(comm.world(), values.slice(1, 2))));
  require_values(device, values, {4, 32, 12});
}

void empty_and_lone_calls_take_no_position(Comm& comm, Device& device) {
  const Tensor copied = device.allocate(1, DType::kFp32);
  if (comm.rank().value == 2) {
    run(comm, all_reduce(comm.world(), device.allocate(0, DType::kFp32)));
    const Group self("self", {comm.rank()});
    run(comm,
        {.op = Op::kAllGather, .group = self, .input = filled(device, {7}), .output = copied});
  }
  run(comm, all_reduce(comm.world(), copied));
  require_values(device, copied, {7});
}

void buffers_may_overlap(Comm& comm, Device& device) {
  const double rank = comm.rank().value;
  const Tensor whole = filled(device, {rank, rank, rank, rank});
  run(comm, {.op = Op::kAllToAll, .group = comm.world(), .input = whole, .output = whole});
  require_values(device, whole, {0, 1, 2, 3});
  device.upload(Numbers{5 + rank}, whole);
  run(comm,
      {.op = Op::kAllGather, .group = comm.world(), .input = whole.slice(0, 1), .output = whole});
  require_values(device, whole, {5, 6, 7, 8});
}

void groups_work_side_by_side(Comm& comm, Device& device) {
  const GroupSplit rows("row", {ranks({0, 1}), ranks({2, 3})}, kWorldSize);
  const GroupSplit cols("col", {ranks({0, 2}), ranks({1, 3})}, kWorldSize);
  comm.create_groups(rows, {});
  comm.create_groups(cols, {});
  const int rank = comm.rank().value;
  const Tensor along = filled(device, {1.0 * rank});
  const Tensor down = filled(device, {1.0 * rank});
  const Work first = start(comm, all_reduce(*rows.group_of(comm.rank()), along));
  const Work second = start(comm, all_reduce(*cols.group_of(comm.rank()), down));
  run(comm, {.op = Op::kBarrier, .group = comm.world()});
  comm.wait(second);
  comm.wait(first);
  require_values(device, along, {rank < 2 ? 1.0 : 5.0});
  require_values(device, down, {rank % 2 == 0 ? 2.0 : 4.0});
}

void transfers_may_be_empty_large_or_to_oneself(Comm& comm, Device& device) {
  constexpr int kLarge = 100'000;  // beyond what a library sends at once
  const int rank = comm.rank().value;
  for (const int size : {0, kLarge}) {
    const Tensor values = filled(device, Numbers(size, rank));
    run(comm, rank % 2 == 0 ? send_to(comm.world(), values, rank + 1)
                            : recv_from(comm.world(), values, rank - 1));
    require_values(device, values, Numbers(size, rank - rank % 2));
  }
  const Group self("self", {comm.rank()});
  const Tensor pair = filled(device, {1.0 + rank, 0});
  comm.run(
      std::array{send_to(self, pair.slice(0, 1), rank), recv_from(self, pair.slice(1, 1), rank)});
  require_values(device, pair, {1.0 + rank, 1.0 + rank});
}

}  // namespace

std::span<const Case> comm_cases() {
  static constexpr Case kCases[] = {
      {"Reductions", reductions},
      {"RootsAreGlobalRanks", roots_are_global_ranks},
      {"GatherAndScatterInPlace", gather_and_scatter_in_place},
      {"AllToAll", all_to_all},
      {"BatchesKeepOrderPerPeer", batches_keep_order_per_peer},
      {"ACallSeesTheResultsAheadOfIt", a_call_sees_the_results_ahead_of_it},
      {"EmptyAndLoneCallsTakeNoPosition", empty_and_lone_calls_take_no_position},
      {"BuffersMayOverlap", buffers_may_overlap},
      {"GroupsWorkSideBySide", groups_work_side_by_side},
      {"TransfersMayBeEmptyLargeOrToOneself", transfers_may_be_empty_large_or_to_oneself}};
  return kCases;
}

}  // namespace shardcheck::conformance
