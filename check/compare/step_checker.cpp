#include "check/compare/step_checker.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/inputs.h"

namespace shardcheck {
namespace {

Values rounded_to(DType dtype, Values values) {
  if (dtype == DType::kFp64) return values;
  for (double& value : values) value = round_to(dtype, value);
  return values;
}

bool all_finite(const TensorSet& tensors) {
  return std::all_of(tensors.begin(), tensors.end(),
                     [](const Values& values) { return std::isfinite(largest_magnitude(values)); });
}

constexpr std::size_t kDraws = 8;

// Each element moved by about one rounding.
TensorSet jittered(TensorSet tensors, DType dtype, std::size_t draw) {
  const RandomStream jitter(draw);
  std::int64_t drawn = 0;
  for (Values& values : tensors) {
    for (double& value : values)
      value *= 1 + 2 * unit_roundoff(dtype) * jitter.at(drawn++).symmetric();
  }
  return tensors;
}

std::string blows_up(int step) {
  return fmt::format("training blows up on one device too, at step {}; lower optimizer.lr", step);
}

bool is_elementwise(OptimizerKind kind) {
  return kind == OptimizerKind::kSgd || kind == OptimizerKind::kAdamW;
}

}  // namespace

StepChecker::StepChecker(const Job& job, const Catalogue& catalogue, const Reference& reference,
                         const Precision& precision)
    : job_(job),
      catalogue_(catalogue),
      reference_(reference),
      precision_(precision),
      states_(catalogue.zero_states()),
      fp32_states_(states_) {
  for (const Parameter& parameter : catalogue.parameters()) {
    const SeededTensor seeded = initial_weights(job, parameter);
    Values values(parameter.size());
    for (std::int64_t i = 0; i < parameter.size(); ++i) values[i] = seeded[i];
    working_.push_back(rounded_to(precision.working, std::move(values)));
    masters_.push_back({working_.back()});
    std::vector<Held>& held = run_states_.emplace_back();
    for (const Values& zeros : states_[masters_.size() - 1]) held.push_back({{zeros}});
  }
}

void StepChecker::check(StepRecord& record, const Coverage& coverage) {
  if (outcome_.finding || outcome_.inconclusive) return;
  const Launch& launch = coverage.placement().launch();
  Step step{record, Judge(record, coverage, outcome_.tally), coverage.placement(),
            Tolerances(job_, launch, precision_)};
  if (record.step() < launch.first_step) {
    check_start(step);
  } else {
    check_training_step(step);
    outcome_.steps.push_back(step.summary);
  }
  outcome_.finding = step.judge.finding();
  // Softmaxes are then saturated, and what is left of their gradients is cancellation.
  constexpr double kBlownUp = 100;
  const bool in_passes = outcome_.finding && outcome_.finding->tensor.starts_with("grad.");
  if (in_passes &&
      step.exact.loss > kBlownUp * std::max(1.0, outcome_.steps[0].loss.oracle.value_or(0))) {
    outcome_.finding.reset();
    outcome_.inconclusive = blows_up(record.step());
  }
}

// Master weights and states that should be just as they last were.
void StepChecker::check_kept(Step& step, Observed weights, Observed states,
                             std::string_view weights_site, std::string_view states_site,
                             Blame blame) {
  for (const int p : catalogue_.trainable()) {
    // Either rank of a tied pair can spoil the other's first values.
    const bool shared = catalogue_.parameters()[p].tied && step.record.step() == 0 &&
                        step.placement.launch().parallel.pp > 1;
    step.judge.check({{weights, p},
                      masters_[p].values,
                      masters_[p].spread,
                      shared ? "init.tied_sync" : weights_site,
                      shared ? Blame::kGroup : blame});
    for (int s = 0; s < std::ssize(run_states_[p]); ++s) {
      const Held& held = run_states_[p][s];
      step.judge.check({{states, p, s}, held.values, held.spread, states_site, blame});
    }
  }
}

void StepChecker::check_start(Step& step) {
  const bool resumes = step.record.step() > 0;
  check_kept(step, Observed::kMaster, Observed::kState, resumes ? "load.master" : "init.weights",
             "load.state", Blame::kHolder);
  if (!step.judge.has_finding())
    check_working_weights(step, resumes ? "load.weights" : "init.weights");
}

void StepChecker::consult_oracle(Step& step) const {
  StepRecord& record = step.record;
  step.query = {.step = record.step()};
  // Rounding may tip a close choice of experts either way, so the oracle follows the run's.
  if (precision_ != kWidePrecision && job_.model.experts > 0)
    step.query.routing = &record.routing();
  step.exact = reference_.gradients(working_, step.query);
  step.summary = {
      .step = record.step(),
      .loss = {step.exact.loss, record.scalar(Observed::kLoss)},
      .grad_norm = {reference_.norm(step.exact.values), record.scalar(Observed::kNorm)}};
  const double scale = reference_.loss_scale(overflows_);
  if (job_.train.scaler) step.summary.loss_scale = scale;
  if (precision_ == kWidePrecision) return;
  step.rounded_query = step.query;
  step.rounded_query.rounding = precision_;
  step.rounded_query.backward_scale = scale * step.placement.launch().parallel.dp;
  step.draws.push_back(reference_.gradients(working_, step.rounded_query));
}

void StepChecker::summarise_unfinished(StepRecord& record, const Launch& launch) {
  if (outcome_.finding || outcome_.inconclusive || record.step() < launch.first_step) return;
  const Gradients exact = reference_.gradients(working_, {.step = record.step()});
  // A rank that got past the others' reduction has a norm of its own, not the run's.
  const bool has_norm =
      std::ssize(record[{Observed::kNorm}].pieces) == launch.parallel.world_size();
  outcome_.steps.push_back(
      {.step = record.step(),
       .loss = {exact.loss, record.scalar(Observed::kLoss)},
       .grad_norm = {reference_.norm(exact.values),
                     has_norm ? record.scalar(Observed::kNorm) : std::nullopt}});
}

void StepChecker::check_training_step(Step& step) {
  const Launch& launch = step.placement.launch();
  consult_oracle(step);
  if (!all_finite(step.exact.values) ||
      (!step.draws.empty() && !all_finite(step.draws[0].values))) {
    outcome_.inconclusive = blows_up(step.record.step());
    return;
  }
  const auto run = [&](std::initializer_list<void (StepChecker::*)(Step&)> phases) {
    for (const auto phase : phases) {
      if (!step.judge.has_finding() && !outcome_.inconclusive) (this->*phase)(step);
    }
  };
  step.summary.skipped = step.record.scalar(Observed::kOverflow).value_or(0) != 0;
  run({&StepChecker::check_loss, &StepChecker::check_overflow});
  if (!step.summary.skipped) {
    run({&StepChecker::check_gradients, &StepChecker::check_norm, &StepChecker::check_clipping,
         &StepChecker::check_update});
  } else if (!step.judge.has_finding()) {
    check_kept(step, Observed::kMaster, Observed::kState, "optim.update", "optim.update",
               Blame::kHolder);
  }
  if (step.judge.has_finding() || outcome_.inconclusive) return;

  const bool shares = launch.parallel.zero == 1 || launch.parallel.zero == 2;
  const bool broadcasts = launch.parallel.layout == LayoutKind::kWholeParam;
  check_working_weights(step, !shares      ? "param.refresh"
                              : broadcasts ? "param.broadcast"
                                           : "param.gather");
  const bool saves = step.record.step() == launch.last_step && launch.last_step < job_.steps();
  if (saves && !step.judge.has_finding()) {
    check_kept(step, Observed::kSavedMaster, Observed::kSavedState, "save.gather", "save.gather",
               Blame::kGroup);
  }
}

bool StepChecker::is_injected(int step) const {
  return std::any_of(job_.train.infinities.begin(), job_.train.infinities.end(),
                     [step](const InjectedInfinity& infinity) { return infinity.step == step; });
}

// Where a few roundings dominate, as in a tiny or ill-conditioned model, one draw of the oracle's
// noise can be far too small by luck. Before a value is called wrong, more are drawn, each from
// weights moved by about one rounding.
void StepChecker::draw_more(Step& step) const {
  while (!step.draws.empty() && step.draws.size() < kDraws) {
    const TensorSet weights = jittered(working_, precision_.working, step.draws.size());

    step.draws.push_back(reference_.gradients(weights, step.rounded_query));
  }
}

void StepChecker::check_loss(Step& step) {
  if (!step.exact.loss) return;
  const Values loss{*step.exact.loss};
  const bool forward_overflowed = step.summary.skipped && !step.draws.empty() &&
                                  !std::isfinite(step.summary.loss.actual.value_or(0)) &&
                                  step.tolerances.may_overflow(step.draws[0], 0);
  if (forward_overflowed) return;
  const auto misrouted = [&] {
    return step.exact.routing_regret > step.tolerances.routing_regret(step.exact, step.draws);
  };
  const auto tolerance = [&] { return step.tolerances.loss(step.exact, step.draws); };
  if (misrouted() || !compare(step.record[{Observed::kLoss}], loss, tolerance()).wrong.empty()) {
    draw_more(step);
  }
  if (misrouted()) {
    const std::string message = fmt::format(
        "a token passed over an expert that is likelier than the one it chose, by {:.2g}",
        step.exact.routing_regret);
    return step.judge.report({.kind = FindingKind::kDivergence,
                              .tensor = "routing",
                              .message = message,
                              .details = {{"routing", message}}});
  }
  step.judge.check({{Observed::kLoss}, loss, tolerance()});
}

void StepChecker::check_overflow(Step& step) {
  if (!job_.train.scaler) return;
  const bool may_overflow =
      precision_ != kWidePrecision &&
      step.tolerances.may_overflow(step.draws[0], reference_.loss_scale(overflows_));
  // An overflow that the run missed shows next, as a gradient that is not finite.
  const bool overflows = is_injected(step.record.step()) || (may_overflow && step.summary.skipped);
  const auto explain = [overflows](const Departure& /*unused*/) {
    return Cause{overflows ? "the step went ahead although a gradient overflowed"
                           : "the step was skipped although no gradient can have overflowed"};
  };
  step.judge.check({.id = {Observed::kOverflow},
                    .values = {overflows ? 1.0 : 0.0},
                    .site = "overflow.reduce",
                    .explain = explain});
  if (step.judge.has_finding()) return;
  overflows_.push_back(overflows);
  const double scale = reference_.loss_scale(overflows_);
  step.judge.check(
      {{Observed::kLossScale}, {scale}, 1e-12 * scale, "scaler.update", Blame::kHolder});
}

std::vector<double> StepChecker::gradient_tolerances(Step& step) const {
  const double scale = step.summary.loss_scale.value_or(1);
  std::vector<double> tolerances = step.tolerances.gradients(step.exact, step.draws, scale);
  const auto passes = [&](int p) {
    return compare(step.record[{Observed::kGradient, p}], step.exact.values[p], tolerances[p])
        .wrong.empty();
  };
  const std::vector<int>& trainable = catalogue_.trainable();
  if (step.draws.empty() || std::all_of(trainable.begin(), trainable.end(), passes))
    return tolerances;
  draw_more(step);
  return step.tolerances.gradients(step.exact, step.draws, scale);
}

void StepChecker::check_gradients(Step& step) {
  const std::vector<double> tolerances = gradient_tolerances(step);
  step.gradients.resize(working_.size());
  step.gradient_spread.resize(working_.size());
  // Errors travel backwards, so the last tensor that is wrong is nearest to their source.
  for (auto next = catalogue_.trainable().rbegin(); next != catalogue_.trainable().rend(); ++next) {
    const int p = *next;
    const auto explain = [&](const Departure& departure) {
      return explain_gradient(departure, p, {reference_, working_, step.query}, step.placement);
    };
    Assembled run = step.judge.check({.id = {Observed::kGradient, p},
                                      .values = step.exact.values[p],
                                      .tolerance = tolerances[p],
                                      .explain = explain});
    step.gradients[p] = std::move(run.values);
    step.gradient_spread[p] = run.spread;
  }
  for (const int p : catalogue_.trainable()) {
    if (step.gradient_spread[p] > 0) {
      step.judge.check_identical_replicas({Observed::kGradient, p}, "grad.reduce_dp");
    }
  }
}

void StepChecker::check_norm(Step& step) {
  const double norm = reference_.norm(step.gradients);
  const auto explain = [&](const Departure& departure) {
    return explain_norm(departure, step.gradients, step.placement);
  };
  step.judge.check({.id = {Observed::kNorm},
                    .values = {norm},
                    .tolerance = step.tolerances.norm() * norm + 1e-18,
                    .explain = explain});
  step.norm = step.summary.grad_norm.actual.value_or(0);
}

void StepChecker::check_clipping(Step& step) {
  const TensorSet clipped = reference_.clip(step.gradients, step.norm);
  for (const int p : catalogue_.trainable()) {
    const double tolerance = 2 * step.tolerances.norm() * largest_magnitude(clipped[p]) +
                             step.gradient_spread[p] + std::numeric_limits<float>::min();
    const auto explain = [&](const Departure& departure) {
      const WrongElements wrong(departure);
      const bool untouched = largest_gap(wrong.actual(), wrong.of(step.gradients[p])) <= tolerance;
      return Cause{untouched ? "the gradient was not clipped" : ""};
    };
    Assembled run = step.judge.check({{Observed::kClipped, p},
                                      clipped[p],
                                      tolerance,
                                      "clip.apply",
                                      Blame::kHolder,
                                      {},
                                      explain});
    step.gradients[p] = std::move(run.values);
  }
}

void StepChecker::check_update(Step& step) {
  ++updates_;
  TensorSet weights = master_values();
  TensorSet fp32_weights = weights;
  const OptimizerStates earlier_states = fp32_states_;
  reference_.update(step.gradients, updates_, DType::kFp64, weights, states_);
  reference_.update(step.gradients, updates_, DType::kFp32, fp32_weights, fp32_states_);
  if (!all_finite(fp32_weights)) {
    outcome_.inconclusive =
        fmt::format("the update of step {} is not finite on one device either", step.record.step());
    return;
  }
  const Blame blame = is_elementwise(job_.optimizer.kind) ? Blame::kHolder : Blame::kGroup;
  for (const int p : catalogue_.trainable()) {
    for (int s = 0; s < std::ssize(states_[p]); ++s) {
      Held& held = run_states_[p][s];
      const Values& state = states_[p][s];
      held.largest_ever = std::max(held.largest_ever, largest_magnitude(state));
      const double tolerance = step.tolerances.update(
          held.largest_ever, held.largest_ever, largest_gap(state, fp32_states_[p][s]), updates_);
      static_cast<Assembled&>(held) = step.judge.check(
          {{Observed::kState, p, s}, state, tolerance, "optim.update", blame, &held.values});
    }
  }
  if (!step.judge.has_finding()) check_masters(step, weights, fp32_weights, earlier_states, blame);
}

void StepChecker::check_masters(Step& step, const TensorSet& expected, const TensorSet& in_fp32,
                                const OptimizerStates& earlier_states, Blame blame) {
  const std::vector<int>& trainable = catalogue_.trainable();
  std::vector<double> fp32_errors(expected.size());
  const auto note_draw = [&](const TensorSet& weights) {
    for (const int p : trainable)
      fp32_errors[p] = std::max(fp32_errors[p], largest_gap(expected[p], weights[p]));
  };
  const auto tolerance = [&](int p) {
    return masters_[p].spread + step.tolerances.update(largest_magnitude(expected[p]),
                                                       largest_gap(expected[p], masters_[p].values),
                                                       fp32_errors[p], 0);
  };
  const auto passes = [&](int p) {
    return compare(step.record[{Observed::kMaster, p}], expected[p], tolerance(p)).wrong.empty();
  };
  note_draw(in_fp32);
  // As for gradients, one draw can be lucky: Muon blows up the rounding of a singular matrix.
  for (std::size_t draw = 1;
       draw < kDraws && !std::all_of(trainable.begin(), trainable.end(), passes); ++draw) {
    TensorSet weights = master_values();
    OptimizerStates states = earlier_states;
    reference_.update(jittered(step.gradients, DType::kFp32, draw), updates_, DType::kFp32, weights,
                      states);
    if (all_finite(weights)) note_draw(weights);
  }
  for (const int p : trainable) {
    masters_[p] = step.judge.check({{Observed::kMaster, p},
                                    expected[p],
                                    tolerance(p),
                                    "optim.update",
                                    blame,
                                    &masters_[p].values});
  }
}

TensorSet StepChecker::master_values() const {
  TensorSet weights;
  for (const Assembled& master : masters_) weights.push_back(master.values);
  return weights;
}

void StepChecker::check_working_weights(Step& step, std::string_view site) {
  const bool at_start = step.record.step() < step.placement.launch().first_step;
  for (int p = 0; p < std::ssize(working_); ++p) {
    const Parameter& parameter = catalogue_.parameters()[p];
    const Values expected = rounded_to(precision_.working, masters_[p].values);
    // Copies whose masters differ in the last bits may round to neighbouring values.
    const double spread = masters_[p].spread;
    const double tolerance =
        spread > 0 ? spread + 2 * unit_roundoff(precision_.working) * largest_magnitude(expected)
                   : 0;
    const bool tied_at_start =
        at_start && parameter.tied && step.placement.launch().parallel.pp > 1;
    const Blame blame = tied_at_start                      ? Blame::kGroup
                        : at_start || !parameter.trainable ? Blame::kHolder
                                                           : Blame::kOwner;
    Assembled run =
        step.judge.check({{Observed::kWorking, p},
                          expected,
                          tolerance,
                          tied_at_start && step.record.step() == 0 ? "init.tied_sync" : site,
                          blame,
                          at_start ? nullptr : &working_[p]});
    const bool gathered = !at_start && step.placement.launch().parallel.zero > 0;
    if (run.spread > 0 && gathered)
      step.judge.check_identical_replicas({Observed::kWorking, p}, site);
    working_[p] = std::move(run.values);
  }
}

ComparisonOutcome StepChecker::outcome() const {
  ComparisonOutcome outcome = outcome_;
  if (!outcome.finding && !outcome.inconclusive && updates_ == 0) {
    outcome.inconclusive =
        "every step was skipped for overflow, so no update was checked; lower train.loss_scale "
        "or raise train.steps";
  }
  return outcome;
}

}  // namespace shardcheck
