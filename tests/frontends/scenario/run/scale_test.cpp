// Large meshes, and what a run does about memory and progress.
#include <atomic>

#include "base/errors.h"
#include "frontends/scenario/run/memory.h"
#include "frontends/scenario/run/sim_backend.h"
#include "kernels/cpu_device.h"
#include "tests/frontends/scenario/run/run_text.h"

namespace shardcheck {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

Scenario at_scale(const std::string& name, std::vector<std::string> overrides = {}) {
  return read_scenario_file(SHARDCHECK_SOURCE_DIR "/scenarios/scale/" + name + ".json",
                            {.overrides = std::move(overrides)});
}

// Whole meshes on a short run. tools/benchmark runs them as they are shipped.
TEST(Scale, TheShippedMeshesAreClean) {
  for (const char* name : {"llama-3-405b-mesh", "moe-2048-ranks", "1024-ranks"}) {
    std::vector<std::string> shorter{"train.steps=1", "train.microbatches=1"};
    if (runs_a_sample())
      shorter = {"train.steps=1", "parallel.dp=2", "parallel.ep=1", "parallel.pp=2"};
    const Result result = run_scenario(at_scale(name, shorter));
    EXPECT_EQ(result.verdict(), Verdict::kClean) << name << "\n" << told(result);
  }
}

TEST(Scale, Bf16SumsOverManyReplicasAreClean) {
  const Result result =
      run_scenario(at_scale("bf16-dp128", {runs_a_sample() ? "parallel.dp=4" : "parallel.dp=128"}));
  EXPECT_EQ(result.verdict(), Verdict::kClean) << told(result);
}

// It is large enough for the oracle to spread its gradients and its update over workers.
TEST(Scale, TheCommonJobGivesTheSameBitsOnAnyWorkers) {
  const Scenario scenario =
      at_scale("common-job", {runs_a_sample() ? "train.steps=1" : "train.steps=3"});
  const Result alone = run_scenario(scenario, {.workers = 1});
  EXPECT_EQ(alone.verdict(), Verdict::kClean) << told(alone);
  EXPECT_EQ(everything_in(run_scenario(scenario, {.workers = 3})), everything_in(alone));
}

TEST(Memory, TheLargestShippedMeshIsEstimatedWithinFourGiB) {
  const double bytes = estimate_memory(at_scale("llama-3-405b-mesh"));
  EXPECT_GT(bytes, 0x1p29);
  EXPECT_LT(bytes, 0x1p32);
}

TEST(Memory, WhatNoMachineCouldHoldIsRefusedWithTheFigure) {
  for (const char* json :
       {R"({"parallel": {"dp": 32768}, "model": {"hidden": 4096, "layers": 4}})",
        R"({"parallel": {"dp": 128, "tp": 8, "pp": 16}, "train": {"steps": 100000}})",
        R"({"world_size": 32768,
               "program": [{"ranks": "all", "op": "all_reduce", "count": 200000000}]})"}) {
    EXPECT_THAT([&] { run_text(json); },
                ThrowsMessage<CannotRun>(testing::ContainsRegex("needs about [0-9.]+ GiB")));
  }
}

class FullDevice : public CpuDevice {
 public:
  Tensor allocate(std::int64_t size, DType dtype) override {
    if (++allocations_ == 100) throw std::bad_alloc();
    return CpuDevice::allocate(size, dtype);
  }

 private:
  std::atomic<int> allocations_ = 0;
};

TEST(Memory, TheRankThatRunsOutIsNotBlamed) {
  FullDevice device;
  SimBackend backend(device, {.workers = 1});
  const Scenario scenario = read_scenario_text(R"({"parallel": {"dp": 2, "pp": 2}})", "test");
  EXPECT_THROW(run_scenario(scenario, backend), std::bad_alloc);
}

TEST(Progress, IsToldAsEachStepOfEachPassBegins) {
  std::vector<std::string> heard;
  const auto listen = [&](const Progress& at) {
    heard.push_back(fmt::format("{} {}/{} {}", at.pass, at.step, at.steps, at.share));
  };
  run_text(R"({"parallel": {"dp": 2}, "train": {"steps": 2}})", {.on_progress = listen});
  EXPECT_THAT(heard, ElementsAre("logic 1/2 0", "logic 2/2 0.25", "precision 1/2 0.5",
                                 "precision 2/2 0.75"));
}

// Replicas that agree share one copy, which must not hide the one that differs.
TEST(Replicas, OneThatDriftsAmongManyIsNamed) {
  const Result result = run_text(R"({"parallel": {"dp": 6}, "faults": [{"do": "rescale",
      "site": "optim.update", "factor": 1.001, "where": {"rank": 3, "params": "head.weight"}}]})");
  EXPECT_THAT(told(result),
              HasSubstr("replica_drift in the logic pass at optim.update, culprits [3]"));
}

}  // namespace
}  // namespace shardcheck
