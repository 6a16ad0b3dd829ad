// What the oracle offers beyond PyTorch's fp64 results.
#include "oracle/oracle.h"

#include <gmock/gmock.h>

#include <cmath>
#include <limits>
#include <string_view>

#include "oracle/rounding.h"
#include "oracle/routing.h"
#include "tests/oracle/support.h"

namespace shardcheck {
namespace {

using testing::DoubleEq;
using testing::Each;
using testing::ElementsAre;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kLargestHalf = 65504;
constexpr Precision kBf16{.working = DType::kBf16};
constexpr Precision kFp16{.working = DType::kFp16};

Gradients gradients_of(const Job& job, const GradientQuery& query = {}) {
  return make_oracle(job)->gradients(seeded_weights(job), query);
}

double gap_between(const Gradients& actual, const Gradients& expected) {
  return relative_gap(joined(actual.values), joined(expected.values));
}

// The scale after each step of `history`, in which 'x' is an overflow.
Values scales(const std::optional<LossScaler>& scaler, std::string_view history) {
  const auto oracle = make_oracle({.train = {.scaler = scaler}});
  OverflowHistory overflows;
  Values result;
  for (const char step : history) {
    overflows.push_back(step == 'x');
    result.push_back(oracle->loss_scale(overflows));
  }
  return result;
}

TEST(OracleScaler, StaysPutUnlessDynamic) {
  EXPECT_THAT(scales(std::nullopt, "xx."), Each(1));
  EXPECT_THAT(scales({{.initial = 8, .dynamic = false, .growth_interval = 1}}, "xx.."), Each(8));
}

TEST(OracleScaler, RefillsItsHysteresisOnlyByGrowing) {
  EXPECT_THAT(scales({{.initial = 16, .growth_interval = 2}}, "x.xx..xx"),
              ElementsAre(16, 16, 8, 4, 4, 8, 8, 4));
}

TEST(OracleScaler, KeepsBetweenItsLimits) {
  const LossScaler scaler{.initial = 8,
                          .growth_factor = 3,
                          .backoff_factor = 0.25,
                          .growth_interval = 1,
                          .hysteresis = 1,
                          .min_scale = 2,
                          .max_scale = 40};
  EXPECT_THAT(scales(scaler, "..xxx"), ElementsAre(24, 40, 10, 2.5, 2));
}

TEST(OracleScaler, DelaysOnlyTheFirstInterval) {
  const LossScaler scaler{.initial = 1, .growth_interval = 2, .first_growth_delay = 1};
  EXPECT_THAT(scales(scaler, "....."), ElementsAre(1, 1, 2, 2, 4));
  EXPECT_THAT(scales(scaler, "x.."), ElementsAre(1, 1, 2));
}

TEST(OracleClip, ShrinksOnlyWhatIsTooLong) {
  const auto oracle = make_oracle({.optimizer = {.clip_norm = 10}});
  EXPECT_EQ(oracle->norm({{3}, {}, {0, -4}}), 5);
  EXPECT_THAT(oracle->clip({{3, 4}}, 5)[0], ElementsAre(3, 4));
  EXPECT_THAT(oracle->clip({{20}}, 20)[0], ElementsAre(DoubleEq(200 / (20 + kClipEpsilon))));
}

TEST(OracleRounder, RoundsTiesToEven) {
  oracle::Rounder bf16(DType::kBf16);
  EXPECT_EQ(bf16.rounded(1 + 0x1p-8), 1);
  EXPECT_EQ(bf16.rounded(1 + 0x3p-8), 1 + 0x1p-6);
  EXPECT_EQ(oracle::Rounder(DType::kFp16).rounded(1 + 0x3p-11), 1 + 0x1p-9);
  EXPECT_EQ(oracle::Rounder(DType::kFp32).rounded(1 + 0x3p-24), 1 + 0x1p-22);
  EXPECT_EQ(oracle::Rounder(DType::kFp64).rounded(0.1), 0.1);
}

TEST(OracleRounder, HasHalfSubnormals) {
  Values values{0x1.4p-24, -0x1.6p-23, 0x1p-26};
  oracle::Rounder(DType::kFp16).round(values);
  EXPECT_THAT(values, ElementsAre(0x1p-24, -0x3p-24, 0));
}

TEST(OracleRounder, SaturatesAndRemembersThePeak) {
  oracle::Rounder fp16(DType::kFp16);
  EXPECT_EQ(fp16.rounded(-1e6), -kLargestHalf);
  EXPECT_EQ(fp16.rounded(7e4), kLargestHalf);
  EXPECT_EQ(fp16.peak(), 1e6);
  EXPECT_EQ(oracle::Rounder(DType::kBf16).rounded(1e300), 0x1.fep127);
}

TEST(OracleRounding, MovesGradientsByAFewRoundoffsOfTheWorkingType) {
  const Gradients exact = gradients_of({});
  for (const DType working : {DType::kFp32, DType::kBf16, DType::kFp16}) {
    const Gradients rounded =
        gradients_of({}, {.rounding = {.working = working}, .backward_scale = 1024});
    EXPECT_GT(gap_between(rounded, exact), unit_roundoff(working) / 2) << name_of(working);
    EXPECT_LT(gap_between(rounded, exact), 16 * unit_roundoff(working)) << name_of(working);
  }
}

TEST(OracleRounding, StoresEachMicrobatchGradientInTheWorkingType) {
  const Job job{.model = {.tie_embeddings = true, .experts = 4, .top_k = 2}};
  const Values one =
      joined(gradients_of(job, {.microbatches = {{1, 2}}, .rounding = kBf16}).values);
  Values rounded = one;
  oracle::Rounder(DType::kBf16).round(rounded);
  EXPECT_EQ(one, rounded);
}

TEST(OracleRounding, ASmallScaleUnderflowsInFp16ButNotInBf16) {
  const double tiny = 0x1p-30;
  EXPECT_THAT(joined(gradients_of({}, {.rounding = kFp16, .backward_scale = tiny}).values),
              Each(0));
  EXPECT_EQ(gradients_of({}, {.rounding = kBf16, .backward_scale = tiny}).values,
            gradients_of({}, {.rounding = kBf16}).values);
}

TEST(OraclePeak, CoversActivationsAndScaledGradients) {
  const double scale = 0x1p30;
  const Gradients scaled =
      gradients_of({}, {.microbatches = {{0, 1}}, .rounding = kBf16, .backward_scale = scale});
  for (const double size : scaled.summand_size)
    EXPECT_GE(round_to(DType::kBf16, scaled.peak), size * scale);
  EXPECT_EQ(
      gradients_of({}, {.microbatches = {{0, 1}}, .rounding = kBf16, .backward_scale = 2 * scale})
          .peak,
      2 * scaled.peak);
  // A normalised activation has unit variance, so some element reaches 1.
  EXPECT_GT(gradients_of({}, {.rounding = kBf16, .backward_scale = 1 / scale}).peak, 1);
}

TEST(OraclePeak, ReportsAnOverflowWhileGradientsStayFinite) {
  const Gradients result = gradients_of({}, {.rounding = kFp16, .backward_scale = 0x1p30});
  EXPECT_GT(result.peak, kLargestHalf);
  for (const double element : joined(result.values)) ASSERT_TRUE(std::isfinite(element));
}

TEST(OracleRanges, AddUpToTheStepEvenWithUnevenTokens) {
  const Job job{.train = {.uneven_tokens = true}, .launches = {{.microbatches = 3}}};
  const Gradients whole = gradients_of(job, {.step = 2});
  const Gradients first = gradients_of(job, {.step = 2, .microbatches = {{0, 1}}});
  const Gradients rest = gradients_of(job, {.step = 2, .microbatches = {{1, 3}}});
  EXPECT_DOUBLE_EQ(first.loss.value() + rest.loss.value(), whole.loss.value());
  Values sum = joined(first.values);
  const Values others = joined(rest.values);
  for (std::size_t i = 0; i < sum.size(); ++i) sum[i] += others[i];
  EXPECT_LT(relative_gap(sum, joined(whole.values)), 1e-15);
  EXPECT_GT(gap_between(rest, whole), 1e-2);
}

TEST(OracleRanges, FollowTheLaunchOfTheStep) {
  const Job resumed{
      .launches = {{.microbatches = 1, .last_step = 1}, {.parallel = {.dp = 2}, .first_step = 2}}};
  const Job one_replica{.launches = {{.microbatches = 4}}};
  EXPECT_EQ(gradients_of(resumed, {.step = 2}).values,
            gradients_of(one_replica, {.step = 2}).values);
}

TEST(OracleBareParameters, GetTheMeanOfTheRoundedSeededGradients) {
  const Job job{.model = {.trainable = {"a"}, .bare_parameters = {{"a", {1}}, {"b", {2}}}},
                .launches = {{.microbatches = 5}}};
  const Gradients result = gradients_of(job, {.step = 2, .rounding = kBf16, .backward_scale = 8});
  oracle::Rounder bf16(DType::kBf16);
  double sum = 0;
  double size = 0;
  for (int index = 0; index < 5; ++index) {
    const double seeded = seeded_gradient(job, list_parameters(job)[0], {2, index})[0];
    const double summand = bf16.rounded(seeded / 5 * 8) / 8;
    sum += summand;
    size += std::abs(summand);
  }
  ASSERT_GT(size, std::abs(sum)) << "the summands must differ in sign";
  EXPECT_EQ(result.values, (TensorSet{{sum}, {}}));
  EXPECT_THAT(result.summand_size, ElementsAre(size, 0));
  EXPECT_EQ(result.peak, bf16.peak());
  EXPECT_FALSE(result.loss);
}

TEST(OracleRouting, TakesTheLikeliestAllowedExpertsAndTheLowerOfEquals) {
  const Values probabilities{0.4, 0.1, 0.25, 0.25, 0.1, 0.2, 0.2, 0.5};
  EXPECT_THAT(oracle::best_choices({probabilities, 4, 2, {1, 2, 3}}), ElementsAre(2, 3, 3, 1));
}

TEST(OracleRouting, RegretIsTheLeadOfTheBestAllowedExpertPassedOver) {
  const Values probabilities{0.5, 0.25, 0.1875, 0.0625};
  const oracle::RoutingProblem problem{probabilities, 4, 2, {1, 2, 3}};
  EXPECT_EQ(oracle::regret_of(problem, {2, 1}), 0);
  EXPECT_EQ(oracle::regret_of(problem, {1, 3}), 0.125);
  EXPECT_EQ(oracle::regret_of(problem, {0, 1}), kInfinity);
}

class OracleReplay : public testing::Test {
 protected:
  // Every token of microbatch 1 makes these choices in layer 0.
  Gradients replay(const std::vector<int>& each_token) const {
    std::vector<int> choices;
    for (int token = 0; token < job_.train.microbatch_size * job_.model.seq; ++token) {
      choices.insert(choices.end(), each_token.begin(), each_token.end());
    }
    const Routing routing{{{1, 0}, choices}};
    return gradients_of(job_, {.routing = &routing});
  }
  void allow_only(const std::vector<int>& experts) {
    job_.model.routing = {{{.microbatches = {1}}, {0}, experts}};
  }

  Job job_{.model = {.experts = 4, .top_k = 2}};
};

TEST_F(OracleReplay, FollowsTheGivenChoicesAndReportsTheirRegret) {
  const Gradients forced = replay({3, 1});
  EXPECT_GT(forced.routing_regret, 0);
  EXPECT_LT(forced.routing_regret, 1);
  EXPECT_GT(gap_between(forced, gradients_of(job_)), 1e-2);
  allow_only({1, 3});
  EXPECT_EQ(forced.values, gradients_of(job_).values);
  EXPECT_EQ(replay({3, 1}).routing_regret, 0);
}

TEST_F(OracleReplay, ImpossibleChoicesHaveInfiniteRegret) {
  allow_only({0, 1, 2});
  for (const std::vector<int>& choices : {std::vector{0, 3}, {0, 4}, {-1, 0}, {1, 1}, {1}}) {
    EXPECT_EQ(replay(choices).routing_regret, kInfinity) << testing::PrintToString(choices);
  }
}

}  // namespace
}  // namespace shardcheck
