#include "frontends/scenario/compare/gradient_checker.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "frontends/scenario/compare/noise.h"

namespace shardcheck {

std::string blows_up(int step) {
  return fmt::format("training blows up on one device too, at step {}; lower optimizer.lr", step);
}

GradientChecker::GradientChecker(const Job& job, const Catalogue& catalogue,
                                 const Reference& reference, const Precision& precision,
                                 const TensorSet& weights, OverflowHistory& overflows,
                                 CheckedStep& step)
    : job_(job),
      catalogue_(catalogue),
      reference_(reference),
      precision_(precision),
      weights_(weights),
      overflows_(overflows),
      step_(step),
      query_{.step = step.record.step()} {}

TensorSet GradientChecker::check() && {
  const auto run = [this](std::initializer_list<void (GradientChecker::*)()> phases) {
    for (const auto phase : phases) {
      if (!step_.settled()) (this->*phase)();
    }
  };
  run({&GradientChecker::consult_oracle, &GradientChecker::check_loss,
       &GradientChecker::check_overflow});
  if (step_.summary.skipped) return {};
  run({&GradientChecker::check_gradients, &GradientChecker::check_norm,
       &GradientChecker::check_clipping});
  return std::move(gradients_);
}

void GradientChecker::consult_oracle() {
  StepRecord& record = step_.record;
  // Rounding may tip a close choice of experts either way, so the oracle follows the run's.
  if (precision_ != kWidePrecision && job_.model.experts > 0) query_.routing = &record.routing();
  exact_ = reference_.gradients(weights_, query_);
  step_.summary = {.step = record.step(),
                   .loss = {exact_.loss, record.scalar(Observed::kLoss)},
                   .grad_norm = {reference_.norm(exact_.values), record.scalar(Observed::kNorm)},
                   .skipped = record.scalar(Observed::kOverflow).value_or(0) != 0};
  if (!all_finite(exact_.values)) step_.inconclusive = blows_up(record.step());
  if (!job_.train.scaler) return;
  step_.summary.loss_scale = reference_.loss_scale(overflows_);
  draw_up_to(1);  // which says whether the step may overflow
}

void GradientChecker::draw_up_to(std::size_t count) {
  if (precision_ == kWidePrecision) return;
  GradientQuery rounded = query_;
  rounded.rounding = precision_;
  rounded.backward_scale = step_.summary.loss_scale.value_or(1) * step_.launch().parallel.dp;
  while (draws_.size() < count) {
    draws_.push_back(reference_.gradients(
        draws_.empty() ? weights_ : jittered(weights_, precision_.working, draws_.size()),
        rounded));
  }
  if (!all_finite(draws_[0].values)) step_.inconclusive = blows_up(query_.step);
}

// A draw can only widen a tolerance, so what passes without one needs none. The first is taken for
// a narrow pass too, or a correct run would seem to have come near its tolerance.
void GradientChecker::draw_until(const std::function<bool(double share)>& passes) {
  if (precision_ == kWidePrecision || passes(0.5)) return;
  draw_up_to(1);
  if (!passes(1)) draw_up_to(kDraws);
}

void GradientChecker::check_loss() {
  if (!exact_.loss) return;
  const Values loss{*exact_.loss};
  const bool forward_overflowed = step_.summary.skipped && !draws_.empty() &&
                                  !std::isfinite(step_.summary.loss.actual.value_or(0)) &&
                                  step_.tolerances.may_overflow(draws_[0], 0);
  if (forward_overflowed) return;
  const auto misrouted = [&] {
    return exact_.routing_regret > step_.tolerances.routing_regret(exact_, draws_);
  };
  const auto tolerance = [&] { return step_.tolerances.loss(exact_, draws_); };
  draw_until([&](double share) {
    return !misrouted() && agrees(step_.record[{Observed::kLoss}], loss, share * tolerance());
  });
  if (step_.settled()) return;
  if (misrouted()) {
    const std::string message = fmt::format(
        "a token passed over an expert that is likelier than the one it chose, by {:.2g}",
        exact_.routing_regret);
    return step_.judge.report({.kind = FindingKind::kDivergence,
                               .tensor = "routing",
                               .message = message,
                               .details = {{"routing", message}}});
  }
  step_.judge.check({{Observed::kLoss}, loss, tolerance()});
}

void GradientChecker::check_overflow() {
  if (!job_.train.scaler) return;
  const bool may_overflow =
      precision_ != kWidePrecision &&
      step_.tolerances.may_overflow(draws_[0], reference_.loss_scale(overflows_));
  // An overflow that the run missed shows next, as a gradient that is not finite.
  const bool injected =
      std::ranges::count(job_.train.infinities, query_.step, &InjectedInfinity::step) > 0;
  const bool overflows = injected || (may_overflow && step_.summary.skipped);
  const auto explain = [overflows](const Departure& /*unused*/) {
    return Cause{overflows ? "the step went ahead although a gradient overflowed"
                           : "the step was skipped although no gradient can have overflowed"};
  };
  step_.judge.check({.id = {Observed::kOverflow},
                     .values = {overflows ? 1.0 : 0.0},
                     .site = "overflow.reduce",
                     .explain = explain});
  if (step_.judge.has_finding()) return;
  overflows_.push_back(overflows);
  const double scale = reference_.loss_scale(overflows_);
  step_.judge.check(
      {{Observed::kLossScale}, {scale}, 1e-12 * scale, "scaler.update", Blame::kHolder});
}

void GradientChecker::check_gradients() {
  const auto bounds = [this] {
    return step_.tolerances.gradients(exact_, draws_, step_.summary.loss_scale.value_or(1));
  };
  draw_until([&](double share) {
    return std::ranges::all_of(catalogue_.trainable(), [&, tolerances = bounds()](int p) {
      return agrees(step_.record[{Observed::kGradient, p}], exact_.values[p],
                    share * tolerances[p]);
    });
  });
  if (step_.settled()) return;
  const std::vector<double> tolerances = bounds();
  gradients_.resize(weights_.size());
  spreads_.resize(weights_.size());
  // Errors travel backwards, so the last tensor that is wrong is nearest to their source.
  for (auto next = catalogue_.trainable().rbegin(); next != catalogue_.trainable().rend(); ++next) {
    const int p = *next;
    const auto explain = [&](const Departure& departure) {
      return explain_gradient(departure, p, {reference_, weights_, query_}, step_.placement);
    };
    Assembled run = step_.judge.check({.id = {Observed::kGradient, p},
                                       .values = exact_.values[p],
                                       .tolerance = tolerances[p],
                                       .explain = explain});
    gradients_[p] = std::move(run.values);
    spreads_[p] = run.spread;
  }
  for (const int p : catalogue_.trainable()) {
    if (spreads_[p] > 0) {
      step_.judge.check_identical_replicas({Observed::kGradient, p}, "grad.reduce_dp");
    }
  }
}

void GradientChecker::check_norm() {
  const double norm = reference_.norm(gradients_);
  const auto explain = [&](const Departure& departure) {
    return explain_norm(departure, gradients_, step_.placement);
  };
  step_.judge.check({.id = {Observed::kNorm},
                     .values = {norm},
                     .tolerance = step_.tolerances.norm() * norm + 1e-18,
                     .explain = explain});
}

void GradientChecker::check_clipping() {
  const TensorSet clipped = reference_.clip(gradients_, step_.summary.grad_norm.actual.value_or(0));
  for (const int p : catalogue_.trainable()) {
    const double tolerance = 2 * step_.tolerances.norm() * largest_magnitude(clipped[p]) +
                             spreads_[p] + std::numeric_limits<float>::min();
    const auto explain = [&](const Departure& departure) {
      const WrongElements wrong(departure);
      const bool untouched = largest_gap(wrong.actual(), wrong.of(gradients_[p])) <= tolerance;
      return Cause{untouched ? "the gradient was not clipped" : ""};
    };
    Assembled run = step_.judge.check({{Observed::kClipped, p},
                                       clipped[p],
                                       tolerance,
                                       "clip.apply",
                                       Blame::kHolder,
                                       {},
                                       explain});
    gradients_[p] = std::move(run.values);
  }
}

}  // namespace shardcheck
