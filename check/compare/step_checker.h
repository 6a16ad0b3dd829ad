// Checks a run step by step, each phase from the run's own inputs, so that errors do not compound
// and the first phase that departs is the one at fault.
#pragma once

#include "check/compare/judge.h"
#include "check/compare/tolerances.h"

namespace shardcheck {

// What the comparison of one pass has come to.
struct ComparisonOutcome {
  std::optional<Finding> finding;
  std::optional<std::string> inconclusive;  // why
  std::vector<StepSummary> steps;
  PassSummary tally;
};

class StepChecker {
 public:
  StepChecker(const Job& job, const Catalogue& catalogue, const Reference& reference,
              const Precision& precision);

  // A launch's starting values, or one of its steps. Nothing is checked after a departure.
  void check(StepRecord& record, const Coverage& coverage);
  // Notes the loss and norm of a step that the run never finished.
  void summarise_unfinished(StepRecord& record, const Launch& launch);
  ComparisonOutcome outcome() const;

 private:
  // What is at hand while one step is checked.
  struct Step {
    StepRecord& record;
    Judge judge;
    const Placement& placement;
    Tolerances tolerances;
    StepSummary summary;
    GradientQuery query;
    GradientQuery rounded_query;
    Gradients exact;
    std::vector<Gradients> draws;  // the oracle's results in the run's types; none in fp64
    TensorSet gradients;
    std::vector<double> gradient_spread;
    double norm = 0;
  };

  // What the run last held of a tensor, once checked.
  struct Held : Assembled {
    double largest_ever = 0;
  };

  void check_start(Step& step);
  void check_kept(Step& step, Observed weights, Observed states, std::string_view weights_site,
                  std::string_view states_site, Blame blame);
  void consult_oracle(Step& step) const;
  void check_training_step(Step& step);
  void check_overflow(Step& step);
  void check_loss(Step& step);
  void draw_more(Step& step) const;
  std::vector<double> gradient_tolerances(Step& step) const;
  void check_gradients(Step& step);
  void check_norm(Step& step);
  void check_clipping(Step& step);
  void check_update(Step& step);
  void check_masters(Step& step, const TensorSet& expected, const TensorSet& in_fp32,
                     const OptimizerStates& earlier_states, Blame blame);
  TensorSet master_values() const;
  void check_working_weights(Step& step, std::string_view site);
  bool is_injected(int step) const;

  const Job& job_;
  const Catalogue& catalogue_;
  const Reference& reference_;
  Precision precision_;

  TensorSet working_;
  std::vector<Assembled> masters_;
  std::vector<std::vector<Held>> run_states_;
  OptimizerStates states_;       // the oracle's own
  OptimizerStates fp32_states_;  // the same, computed in fp32
  OverflowHistory overflows_;
  int updates_ = 0;
  ComparisonOutcome outcome_;
};

}  // namespace shardcheck
