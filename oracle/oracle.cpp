#include "oracle/oracle.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <mutex>
#include <utility>

#include "base/ordered_pool.h"
#include "core/job/inputs.h"
#include "oracle/gradient_sum.h"
#include "oracle/network.h"
#include "oracle/optimizers.h"
#include "oracle/rounding.h"

namespace shardcheck::oracle {
namespace {

constexpr int kMostParts = 64;
constexpr std::size_t kWorthAThread = 1 << 15;  // elements to update

double replay_scaler(const LossScaler& scaler, const OverflowHistory& overflows) {
  double scale = scaler.initial;
  int allowance = scaler.hysteresis;
  int steps_to_growth = scaler.growth_interval + scaler.first_growth_delay;
  for (const bool overflowed : overflows) {
    if (overflowed) {
      steps_to_growth = scaler.growth_interval;
      if (--allowance <= 0) scale = std::max(scale * scaler.backoff_factor, scaler.min_scale);
    } else if (--steps_to_growth == 0) {
      steps_to_growth = scaler.growth_interval;
      allowance = scaler.hysteresis;
      scale = std::min(scale * scaler.growth_factor, scaler.max_scale);
    }
  }
  return scale;
}

class Oracle final : public Reference {
 public:
  Oracle(Job job, int workers)
      : job_(std::move(job)), parameters_(list_parameters(job_)), workers_(workers) {}

  Gradients gradients(const TensorSet& weights, const GradientQuery& query) const override {
    // Both passes of an fp32 job start from the same weights, and so ask the same first question.
    const bool is_first_question = query.step == 1 && !query.microbatches &&
                                   query.rounding == kWidePrecision && query.backward_scale == 1 &&
                                   query.routing == nullptr;
    if (!is_first_question) return compute_gradients(weights, query);
    const std::lock_guard lock(first_answer_mutex_);
    if (!first_answer_ || first_answer_->first != weights) {
      first_answer_ = {weights, compute_gradients(weights, query)};
    }
    return first_answer_->second;
  }

  double norm(const TensorSet& gradients) const override {
    double total = 0;
    for (const Values& gradient : gradients) {
      double squares = 0;
      for (const double element : gradient) squares += element * element;
      total += squares;
    }
    return std::sqrt(total);
  }

  TensorSet clip(TensorSet gradients, double norm) const override {
    const double limit = job_.optimizer.clip_norm;
    if (limit == 0) return gradients;
    const double factor = std::min(1.0, limit / (norm + kClipEpsilon));
    for (Values& gradient : gradients) {
      for (double& element : gradient) element *= factor;
    }
    return gradients;
  }

  void update(const TensorSet& gradients, int count, DType arithmetic, TensorSet& weights,
              OptimizerStates& states) const override {
    std::size_t elements = 0;
    for (const Values& gradient : gradients) elements += gradient.size();
    run_in_order(
        parameters_.size(), elements < kWorthAThread ? 1 : workers_, [&](std::size_t i) -> Report {
          if (parameters_[i].trainable) {
            update_parameter(
                {job_.optimizer, parameters_[i], count, gradients[i], weights[i], states[i]},
                arithmetic);
          }
          return [] {};
        });
  }

  double loss_scale(const OverflowHistory& overflows) const override {
    const std::optional<LossScaler>& scaler = job_.train.scaler;
    if (!scaler) return 1;
    return scaler->dynamic ? replay_scaler(*scaler, overflows) : scaler->initial;
  }

 private:
  int microbatch_count(int step) const { return job_.launch_at(step).global_microbatches(); }

  // Remembered, or asking for each replica's share in turn would take quadratic time.
  std::int64_t labelled_tokens(int step) const {
    const std::lock_guard lock(mutex_);
    const auto [entry, is_new] = labelled_tokens_.try_emplace(step, 0);
    if (!is_new) return entry->second;
    for (int index = 0; index < microbatch_count(step); ++index) {
      const std::vector<int> labels = make_microbatch(job_, {step, index}).labels;
      entry->second += std::ssize(labels) - std::count(labels.begin(), labels.end(), kNoLabel);
    }
    return entry->second;
  }

  Gradients compute_gradients(const TensorSet& weights, GradientQuery query) const {
    if (!query.microbatches) query.microbatches = {0, microbatch_count(query.step)};
    if (job_.model.optimizer_only()) return seeded_gradients(query);
    return sum_in_parts(weights, query).unscaled(query.backward_scale);
  }

  // The parts depend on the query alone, so any number of workers gives the same bits.
  GradientSum sum_in_parts(const TensorSet& weights, const GradientQuery& query) const {
    const std::int64_t first = query.microbatches->first;
    const std::int64_t count = query.microbatches->second - first;
    std::int64_t parts = 1;
    while (parts < kMostParts && 16 * parts * parts <= count) parts *= 2;
    const std::int64_t tokens = labelled_tokens(query.step);
    std::optional<GradientSum> total;
    run_in_order(parts, workers_, [&](std::int64_t index) -> Report {
      GradientQuery own = query;
      own.microbatches = {first + count * index / parts, first + count * (index + 1) / parts};
      return [&total, part = network_gradients(job_, parameters_, weights, own, tokens)]() mutable {
        if (total) return total->add(part);
        total = std::move(part);
      };
    });
    return std::move(*total);
  }

  Gradients seeded_gradients(const GradientQuery& query) const {
    const double microbatches = microbatch_count(query.step);
    Rounder working(query.rounding.working);
    GradientSum sum(parameters_);
    for (std::size_t i = 0; i < parameters_.size(); ++i) {
      if (!parameters_[i].trainable) continue;
      Values summand(parameters_[i].size());
      for (int index = query.microbatches->first; index < query.microbatches->second; ++index) {
        const SeededTensor seeded = seeded_gradient(job_, parameters_[i], {query.step, index});
        for (std::int64_t at = 0; at < std::ssize(summand); ++at) {
          summand[at] = seeded[at] / microbatches * query.backward_scale;
        }
        working.round(summand);
        sum.add(i, summand);
      }
    }
    sum.peak = working.peak();
    return std::move(sum).unscaled(query.backward_scale);
  }

  Job job_;
  std::vector<Parameter> parameters_;
  int workers_;
  mutable std::mutex mutex_;
  mutable std::map<int, std::int64_t> labelled_tokens_;  // by step
  mutable std::mutex first_answer_mutex_;
  mutable std::optional<std::pair<TensorSet, Gradients>> first_answer_;
};

}  // namespace
}  // namespace shardcheck::oracle

namespace shardcheck {

std::unique_ptr<Reference> make_oracle(const Job& job, int workers) {
  return std::make_unique<oracle::Oracle>(job, workers);
}

}  // namespace shardcheck
