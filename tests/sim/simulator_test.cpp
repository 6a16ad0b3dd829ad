#include "sim/simulator.h"

#include <gmock/gmock.h>

#include <atomic>
#include <thread>

#include "kernels/cpu_device.h"
#include "tests/conformance/suites.h"
#include "tests/sim/helpers.h"

namespace shardcheck {
namespace {

using testing::HasSubstr;

constexpr SimOptions kSchedulers[] = {{.workers = 1}, {.workers = 2}, {.os_threads = true}};

TEST(Simulator, ConformsOnEveryScheduler) {
  CpuDevice device;
  for (const conformance::Case& each : conformance::comm_cases()) {
    const auto rank_main = [&](Comm& comm) { each.run(comm, device); };
    for (const SimOptions& options : kSchedulers) {
      for (const History& history : simulate(conformance::kWorldSize, rank_main, options)) {
        EXPECT_TRUE(history.finished()) << each.name << ": " << history.failure;
        EXPECT_TRUE(history.races.empty()) << each.name;
      }
    }
  }
}

TEST(CpuDevice, Conforms) {
  CpuDevice device;
  for (const conformance::Case& each : conformance::device_cases()) {
    const History history = simulate(1, [&](Comm& comm) { each.run(comm, device); }).front();
    EXPECT_TRUE(history.finished()) << each.name << ": " << history.failure;
  }
}

TEST(Simulator, RoundsHalfPrecisionAfterEveryAddition) {
  simulate(3, [](Comm& comm) {
    const Tensor sum = tensor_of({comm.rank().value == 0 ? 256.0 : 1.0}, DType::kBf16);
    run(comm, all_reduce(comm.world(), sum));
    EXPECT_EQ(read_values(sum), Numbers{256});  // bf16 can hold the exact sum, 258
  });
}

TEST(Simulator, LandsResultsOnlyAtTheWaitAndRecordsTheRace) {
  const auto histories = simulate(2, [](Comm& comm) {
    const Group pair = create_group(comm, "pair", {0, 1});
    const Tensor input = tensor_of({1.0 + comm.rank().value});
    const Tensor output = zeros(2);
    const Work work =
        start(comm, {.op = Op::kAllGather, .group = pair, .input = input, .output = output});
    run(comm, {.op = Op::kBarrier, .group = comm.world()});
    read_values(input);  // the call only reads it too
    if (comm.rank().value == 1) {
      EXPECT_EQ(read_values(output), (Numbers{0, 0}));
    }
    comm.wait(work);
    EXPECT_EQ(read_values(output), (Numbers{1, 2}));
  });
  EXPECT_TRUE(histories[0].races.empty());
  ASSERT_EQ(histories[1].races.size(), 1U);
  EXPECT_EQ(histories[1].races[0].event, 1U);
  EXPECT_TRUE(histories[1].finished());
}

TEST(Simulator, FailsARankWhoseCallMakesNoSense) {
  const auto failure = [](const Call& call) {
    return simulate(2, [&](Comm& comm) { run(comm, call); }, {.workers = 1})[0].failure;
  };
  EXPECT_THAT(failure({Op::kAllGather, Group::world(2), zeros(3), zeros(5)}),
              HasSubstr("an input of 3 elements does not fit an output of 5"));
  EXPECT_THAT(failure({Op::kAllToAll, Group::world(2), zeros(3), zeros(3)}),
              HasSubstr("the pieces add up to 2 elements but the input has 3"));
  EXPECT_THAT(failure({Op::kAllReduce, Group::world(2), zeros(3)}), HasSubstr("as the output"));
  EXPECT_THAT(failure(all_reduce(Group("pair", ranks({0, 1})), zeros(1))),
              HasSubstr("never created the group"));
}

TEST(Simulator, UnwindsStuckRanksPastTheirHandlers) {
  for (const SimOptions& options : kSchedulers) {
    std::atomic<int> unwound = 0;
    const auto rank_main = [&](Comm& comm) {
      const std::shared_ptr<void> guard(nullptr, [&](void* /*unused*/) { ++unwound; });
      try {
        run(comm, recv_from(comm.world(), zeros(1), (comm.rank().value + 1) % 3));
      } catch (const std::exception&) {
        ADD_FAILURE() << "a handler caught the end of the run";
      }
    };
    for (const History& history : simulate(3, rank_main, options)) {
      EXPECT_EQ(history.ending, Ending::kUnfinished);
    }
    EXPECT_EQ(unwound, 3);
  }
}

TEST(Simulator, KeepsEachRanksExceptionApartWhileItBlocksInAHandler) {
  const auto rank_main = [](Comm& comm) {
    try {
      throw std::runtime_error(std::to_string(comm.rank().value));
    } catch (const std::exception&) {
      run(comm, {.op = Op::kBarrier, .group = comm.world()});
      throw;
    }
  };
  const auto histories = simulate(4, rank_main, {.workers = 1});
  for (int rank = 0; rank < 4; ++rank) EXPECT_EQ(histories[rank].failure, std::to_string(rank));
}

TEST(Simulator, GivesTheSameBitsOnEverySchedulerAndSideBySide) {
  constexpr int kRanks = 24;
  const auto outcome = [](const SimOptions& options) {
    std::vector<Numbers> seen(kRanks);
    const auto rank_main = [&](Comm& comm) {
      const int rank = comm.rank().value;
      const Tensor values = zeros(1);
      for (int round = 0; round < 20; ++round) {
        write_values(values, {1.0 / (1 + rank + round)});
        const Work work = start(comm, all_reduce(comm.world(), values));
        write_values(values, {-1.0 * rank});  // even a race has one outcome
        comm.wait(work);
        seen[rank].push_back(read_values(values)[0]);
      }
    };
    simulate(kRanks, rank_main, options);
    return seen;
  };
  const std::vector<Numbers> expected = outcome({.workers = 1});
  EXPECT_NEAR(expected[5][0], 3.775958, 1e-5);  // the 24th harmonic number
  std::vector<std::jthread> runs;
  for (const SimOptions& options : kSchedulers) {
    runs.emplace_back([&] { EXPECT_EQ(outcome(options), expected); });
  }
}

}  // namespace
}  // namespace shardcheck
