// Checks one step from its loss to its clipped gradients, given the run's working weights.
#pragma once

#include <functional>

#include "frontends/scenario/compare/step.h"

namespace shardcheck {

class GradientChecker {
 public:
  // `overflows` holds the earlier steps, and is given this one.
  GradientChecker(const CheckedPass& pass, const TensorSet& weights, OverflowHistory& overflows,
                  CheckedStep& step)
      : pass_(pass), weights_(weights), overflows_(overflows), step_(step) {}

  // Fills in the step's summary. Returns the run's own clipped gradients, unless the step is then
  // settled or was skipped.
  TensorSet check() &&;

 private:
  void consult_oracle();
  void draw_up_to(std::size_t count);
  // `passes` is asked with a share of the tolerance.
  void draw_until(const std::function<bool(double share)>& passes);
  void check_loss();
  void check_overflow();
  void check_gradients();
  void check_norm();
  void check_clipping();
  Contributions contributions(int parameter) const;
  std::vector<NormPart> norm_parts() const;

  const CheckedPass& pass_;
  const TensorSet& weights_;
  OverflowHistory& overflows_;
  CheckedStep& step_;

  GradientQuery query_{.step = step_.record.step()};
  Gradients exact_;
  std::vector<Gradients> draws_;  // the oracle's results in the run's types
  TensorSet gradients_;           // the run's
  std::vector<double> spreads_;   // between their replicas
};

std::string blows_up(int step);

}  // namespace shardcheck
