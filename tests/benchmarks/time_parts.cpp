// time-parts SCENARIO [KEY=VALUE...]: checks a job on one worker, and prints as JSON the seconds
// that the simulated ranks and the oracle each took in the logic pass, where both compute in fp64.
#include <fmt/core.h>

#include <chrono>
#include <exception>

#include "frontends/scenario/read/reader.h"
#include "frontends/scenario/run/pass.h"
#include "frontends/scenario/run/sim_backend.h"
#include "kernels/cpu_device.h"
#include "oracle/oracle.h"

namespace shardcheck {
namespace {

class Stopwatch {
 public:
  explicit Stopwatch(double& total) : total_(total) {}
  ~Stopwatch() { total_ += std::chrono::duration<double>(Clock::now() - start_).count(); }

 private:
  using Clock = std::chrono::steady_clock;
  double& total_;
  Clock::time_point start_ = Clock::now();
};

// Counts what one device needs in order to train, and not the fp32 updates that size a tolerance.
class TimedOracle final : public Reference {
 public:
  explicit TimedOracle(const Job& job) : oracle_(make_oracle(job)) {}

  Gradients gradients(const TensorSet& weights, const GradientQuery& query) const override {
    const Stopwatch watch(seconds);
    return oracle_->gradients(weights, query);
  }
  void update(const TensorSet& gradients, int count, DType arithmetic, TensorSet& weights,
              OptimizerStates& states) const override {
    double uncounted = 0;
    const Stopwatch watch(arithmetic == DType::kFp64 ? seconds : uncounted);
    oracle_->update(gradients, count, arithmetic, weights, states);
  }
  double norm(const TensorSet& gradients) const override { return oracle_->norm(gradients); }
  TensorSet clip(TensorSet gradients, double norm) const override {
    return oracle_->clip(std::move(gradients), norm);
  }
  double loss_scale(const OverflowHistory& overflows) const override {
    return oracle_->loss_scale(overflows);
  }

  mutable double seconds = 0;

 private:
  std::unique_ptr<Reference> oracle_;
};

// Counts a launch, less the checks at the ends of its steps.
class TimedBackend final : public Backend, SnapshotSink {
 public:
  std::string name() const override { return inner_.name(); }
  std::vector<History> launch(const Program& program) override { return inner_.launch(program); }
  std::vector<History> launch(const LaunchPlan& plan, FaultSet& faults,
                              SnapshotSink& sink) override {
    sink_ = &sink;
    const Stopwatch watch(launching_);
    return inner_.launch(plan, faults, *this);
  }
  double seconds() const { return launching_ - checking_; }

 private:
  void record(GlobalRank rank, Snapshot snapshot) override {
    sink_->record(rank, std::move(snapshot));
  }
  void end_step(GlobalRank rank, int step) override {
    const Stopwatch watch(checking_);
    sink_->end_step(rank, step);
  }

  CpuDevice device_;
  SimBackend inner_{device_, {.workers = 1}};
  SnapshotSink* sink_ = nullptr;
  double launching_ = 0;
  double checking_ = 0;
};

int time_parts(const std::vector<std::string>& arguments) {
  const Scenario scenario =
      read_scenario_file(arguments.at(0), {.overrides = {arguments.begin() + 1, arguments.end()}});
  const Job& job = std::get<Job>(scenario.work);
  const TimedOracle oracle(job);
  TimedBackend backend;
  FaultSet faults(scenario.faults);
  const auto is_clean = [&](const PassRequest& request) {
    const PassOutcome outcome = run_pass(job, oracle, request, faults, backend);
    return outcome.findings.empty() && !outcome.inconclusive;
  };
  const bool logic_is_clean = is_clean({"logic", kWidePrecision});
  fmt::print("{{\"ranks\": {}, \"oracle\": {}}}\n", backend.seconds(), oracle.seconds);
  return logic_is_clean && is_clean({"precision", job.train.precision}) ? 0 : 1;
}

}  // namespace
}  // namespace shardcheck

int main(int argc, char** argv) {
  try {
    return shardcheck::time_parts({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 2;
  }
}
