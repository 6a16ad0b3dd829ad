// Clipped SGD with ZeRO-2 sharding, checked against itself on one rank.
#include <gtest/gtest.h>
#include <shardcheck/shardcheck.h>

#include <algorithm>
#include <cmath>

namespace {

namespace sc = shardcheck::api;

constexpr int kWeights = 8;
constexpr int kSamples = 12;

// The last `absent` ranks leave out the norm's all_reduce, which is a bug.
void train(sc::Rank& rank, int absent) {
  const std::size_t size = kWeights / rank.world_size();
  const std::size_t first = rank.rank() * size;
  std::vector<double> weights(kWeights, 1.0);
  for (int step = 0; step < 3; ++step, rank.next_step()) {
    std::vector<double> local(kWeights);
    for (int sample = rank.rank(); sample < kSamples; sample += rank.world_size()) {
      for (int i = 0; i < kWeights; ++i) local[i] += (weights[i] - std::sin(sample * i)) / kSamples;
    }
    std::vector<double> shard = rank.reduce_scatter(local);
    rank.report("gradient", shard, first);

    double squares = 0;
    for (const double value : shard) squares += value * value;
    if (rank.rank() < rank.world_size() - absent) rank.all_reduce({&squares, 1});
    const double rate = 0.1 * std::min(1.0, 1 / std::sqrt(squares));
    for (std::size_t i = 0; i < size; ++i) shard[i] = weights[first + i] - rate * shard[i];
    weights = rank.all_gather(shard);
    rank.report("weights", weights);
  }
}

sc::Check with_absent(int absent) {
  return {.name = "absent " + std::to_string(absent),
          .world_size = 4,
          .rank_function = [absent](sc::Rank& rank) { train(rank, absent); },
          .reference = [](sc::Rank& rank) { train(rank, 0); }};
}

class ZeroSgd : public testing::TestWithParam<const char*> {};

TEST_P(ZeroSgd, MatchesOneRank) {
  const sc::Outcome outcome = sc::run(with_absent(0), GetParam());
  EXPECT_TRUE(outcome.clean) << outcome.text;
}

TEST_P(ZeroSgd, ClippingEachShardAloneIsCaught) {
  const sc::Outcome outcome = sc::run(with_absent(4), GetParam());
  EXPECT_EQ(outcome.kind, "divergence") << outcome.text;
}

TEST(ZeroSgdHang, ARankThatLeavesOutTheNormIsNamed) {
  const sc::Outcome outcome = sc::run(with_absent(1));
  EXPECT_EQ(outcome.culprits, std::vector{3}) << outcome.text;
}

}  // namespace

INSTANTIATE_TEST_SUITE_P(Simulated, ZeroSgd, testing::Values("sim"));
#ifdef WITH_MPI
INSTANTIATE_TEST_SUITE_P(Processes, ZeroSgd, testing::Values("mpi"));
#endif

int main(int argc, char** argv) {
#ifdef WITH_MPI
  if (const auto status = sc::serve_as_rank(argc, argv, {with_absent(0), with_absent(4)})) {
    return *status;
  }
#endif
  testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}
