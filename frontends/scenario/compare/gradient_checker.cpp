#include "frontends/scenario/compare/gradient_checker.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <limits>

namespace shardcheck {

std::string blows_up(int step) {
  return fmt::format("training blows up on one device too, at step {}; lower optimizer.lr", step);
}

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
  if (pass_.precision != kWidePrecision && pass_.job.model.experts > 0)
    query_.routing = &record.routing();
  exact_ = pass_.reference.gradients(weights_, query_);
  step_.summary = {.step = record.step(),
                   .loss = {exact_.loss, record.scalar(Phase::kLoss)},
                   .grad_norm = {pass_.reference.norm(exact_.values), record.scalar(Phase::kNorm)},
                   .skipped = record.scalar(Phase::kOverflow).value_or(0) != 0};
  if (!all_finite(exact_.values)) step_.inconclusive = blows_up(record.step());
  if (!pass_.job.train.scaler) return;
  step_.summary.loss_scale = pass_.reference.loss_scale(overflows_);
  draw_up_to(1);  // which says whether the step may overflow
}

void GradientChecker::draw_up_to(std::size_t count) {
  if (pass_.precision == kWidePrecision) return;
  GradientQuery rounded = query_;
  rounded.rounding = pass_.precision;
  rounded.backward_scale = step_.summary.loss_scale.value_or(1) * step_.launch().parallel.dp;
  while (draws_.size() < count) {
    draws_.push_back(pass_.reference.gradients(
        draws_.empty() ? weights_ : jittered(weights_, pass_.precision.working, draws_.size()),
        rounded));
  }
  if (!all_finite(draws_[0].values)) step_.inconclusive = blows_up(query_.step);
}

// A draw can only widen a tolerance, so what passes without one needs none. The first is taken for
// a narrow pass too, or a correct run would seem to have come near its tolerance.
void GradientChecker::draw_until(const std::function<bool(double share)>& passes) {
  if (pass_.precision == kWidePrecision || passes(0.5)) return;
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
    return !misrouted() && agrees(step_.record[{Phase::kLoss}], loss, share * tolerance());
  });
  if (step_.settled()) return;
  if (misrouted()) {
    return step_.checker.report(
        step_.record[{Phase::kRouting}], {},
        Finding{.kind = FindingKind::kDivergence,
                .evidence = ValueEvidence{Misrouted{exact_.routing_regret}}});
  }
  step_.check({Phase::kLoss}, {loss, tolerance()});
}

void GradientChecker::check_overflow() {
  if (!pass_.job.train.scaler) return;
  const bool may_overflow =
      pass_.precision != kWidePrecision &&
      step_.tolerances.may_overflow(draws_[0], pass_.reference.loss_scale(overflows_));
  // An overflow that the run missed shows next, as a gradient that is not finite.
  const bool injected =
      std::ranges::count(pass_.job.train.infinities, query_.step, &InjectedInfinity::step) > 0;
  const bool overflows = injected || (may_overflow && step_.summary.skipped);
  step_.check({Phase::kOverflow}, {{overflows ? 1.0 : 0.0}, 0, "overflow.reduce"});
  if (step_.checker.finding()) return;
  overflows_.push_back(overflows);
  const double scale = pass_.reference.loss_scale(overflows_);
  step_.check({Phase::kLossScale}, {{scale}, 1e-12 * scale, "scaler.update", Blame::kHolder});
}

void GradientChecker::check_gradients() {
  const auto bounds = [this] {
    return step_.tolerances.gradients(exact_, draws_, step_.summary.loss_scale.value_or(1));
  };
  draw_until([&](double share) {
    return std::ranges::all_of(pass_.catalogue.trainable(), [&, tolerances = bounds()](int p) {
      return agrees(step_.record[{Phase::kGradient, p}], exact_.values[p], share * tolerances[p]);
    });
  });
  if (step_.settled()) return;
  const std::vector<double> tolerances = bounds();
  gradients_.resize(weights_.size());
  spreads_.resize(weights_.size());
  // Errors travel backwards, so the last tensor that is wrong is nearest to their source.
  for (auto next = pass_.catalogue.trainable().rbegin(); next != pass_.catalogue.trainable().rend();
       ++next) {
    const int p = *next;
    Assembled run =
        step_.check({Phase::kGradient, p}, {.values = exact_.values[p],
                                            .tolerance = tolerances[p],
                                            .contributions = [&] { return contributions(p); }});
    gradients_[p] = std::move(run.values);
    spreads_[p] = run.spread;
  }
  for (const int p : pass_.catalogue.trainable()) {
    if (spreads_[p] > 0) {
      step_.check_replicas({Phase::kGradient, p}, "grad.reduce_dp");
    }
  }
}

Contributions GradientChecker::contributions(int parameter) const {
  const Launch& launch = step_.launch();
  if (launch.global_microbatches() == 1) return {};
  const Values zeros(exact_.values[parameter].size());
  Contributions terms{std::vector(launch.parallel.dp, zeros),
                      std::vector(launch.microbatches, zeros)};
  GradientQuery query = query_;
  for (int index = 0; index < launch.global_microbatches(); ++index) {
    query.microbatches = {index, index + 1};
    const Values term = pass_.reference.gradients(weights_, query).values[parameter];
    for (Values* sum : {&terms.of_replica[index / launch.microbatches],
                        &terms.of_microbatch[index % launch.microbatches]}) {
      std::ranges::transform(term, *sum, sum->begin(), std::plus<>());
    }
  }
  const Mesh& mesh = step_.shares.placement().mesh();
  for (GlobalRank rank; rank.value < mesh.world_size(); ++rank.value) {
    terms.replica_of_rank.push_back(mesh.coordinates(rank).dp);
  }
  return terms;
}

std::vector<NormPart> GradientChecker::norm_parts() const {
  std::vector<NormPart> parts{
      {"parameters replicated over tp"}, {"the tied embedding"}, {"the experts"}};
  for (const int p : pass_.catalogue.trainable()) {
    const Parameter& parameter = pass_.catalogue.parameters()[p];
    const std::array belongs{!parameter.split_dim, parameter.tied, parameter.expert.has_value()};
    for (std::size_t i = 0; i < parts.size(); ++i) {
      if (belongs[i]) parts[i].squares += sum_of_squares(gradients_[p]);
    }
  }
  return parts;
}

void GradientChecker::check_norm() {
  const double norm = pass_.reference.norm(gradients_);
  step_.check({Phase::kNorm}, {.values = {norm},
                               .tolerance = step_.tolerances.norm() * norm + 1e-18,
                               .norm_parts = [this] { return norm_parts(); }});
}

void GradientChecker::check_clipping() {
  const TensorSet clipped =
      pass_.reference.clip(gradients_, step_.summary.grad_norm.actual.value_or(0));
  for (const int p : pass_.catalogue.trainable()) {
    const double tolerance = 2 * step_.tolerances.norm() * largest_magnitude(clipped[p]) +
                             spreads_[p] + std::numeric_limits<float>::min();
    Assembled run = step_.check({Phase::kClipped, p}, {clipped[p], tolerance, "clip.apply",
                                                       Blame::kHolder, &gradients_[p]});
    gradients_[p] = std::move(run.values);
  }
}

}  // namespace shardcheck
