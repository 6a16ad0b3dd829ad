#include "check/text/value_wording.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/lists.h"
#include "base/spelling.h"
#include "check/text/lead_wording.h"
#include "check/text/phrases.h"

namespace shardcheck {
namespace {

// Enough significant digits to show a relative difference of `share`.
int digits_for(double share, double most_hidden) {
  return share > 0 ? 4 + static_cast<int>(std::clamp(-std::log10(share), 0.0, most_hidden)) : 4;
}

std::string pattern_text(const ErrorPattern& pattern, GlobalRank worst,
                         const Quantities& quantities) {
  switch (pattern.kind) {
    case ErrorPattern::kNotFinite:
      return "not finite";
    case ErrorPattern::kStale:
      return "one step stale";
    case ErrorPattern::kUnchanged:
      return "unchanged from the start, as if the step were skipped";
    case ErrorPattern::kScaledChange:
      return fmt::format("it changed by {} times the oracle's change{}",
                         format_factor(pattern.number),
                         equal_quantities(pattern.number, quantities));
    case ErrorPattern::kZero:
      return "zero";
    case ErrorPattern::kScaled:
      return fmt::format("{} times the oracle{}", format_factor(pattern.number),
                         equal_quantities(pattern.number, quantities));
    case ErrorPattern::kRounded:
      return fmt::format("the oracle's, rounded to {}", name_of(pattern.dtype));
    case ErrorPattern::kMisplaced:
      return fmt::format("rank {}'s shard equals rank {}'s shard of the oracle", worst.value,
                         pattern.other.value);
    case ErrorPattern::kShifted:
      return fmt::format("the oracle's, read at an offset of {:+g} elements", pattern.number);
    case ErrorPattern::kCopiesAddUp:
      return fmt::format("the copies differ, and add up to {}the oracle's",
                         pattern.number > 1 ? fmt::format("{:g} times ", pattern.number) : "");
    case ErrorPattern::kCopiesAverage:
      break;
  }
  return "the copies differ, and their mean is the oracle's";
}

std::string cause_text(const ErrorCause& cause, GlobalRank worst) {
  const std::string counted = std::abs(cause.factor) < 1e-6
                                  ? "is missing"
                                  : fmt::format("is counted {} times", format_factor(cause.factor));
  switch (cause.kind) {
    case ErrorCause::kReplicaMiscounted:
      return fmt::format("the contribution of replica dp={} {}", cause.index, counted);
    case ErrorCause::kMicrobatchMiscounted:
      return fmt::format("the contribution of microbatch {} {}", cause.index, counted);
    case ErrorCause::kMicrobatchAlone:
      return fmt::format("it is the contribution of microbatch {} alone", cause.index);
    case ErrorCause::kUnreducedOnOne:
      return fmt::format("rank {} holds its own replica's gradient alone", worst.value);
    case ErrorCause::kUnreducedOnEach:
      return "each rank holds its own replica's gradient alone";
    case ErrorCause::kNormUnsummed:
      return fmt::format(
          "the squares across each {0} group add up to the oracle's square: the sum over {0} is "
          "missing",
          cause.subject);
    case ErrorCause::kNormMiscounted:
      return fmt::format("the square of {} {}", cause.subject, counted);
    case ErrorCause::kNotClipped:
      return "the gradient was not clipped";
    case ErrorCause::kOverflowMissed:
      return "the step went ahead although a gradient overflowed";
    case ErrorCause::kNeedlessSkip:
      break;
  }
  return "the step was skipped although no gradient can have overflowed";
}

std::string element_name(const Shape& shape, std::int64_t index) {
  Shape place(shape.size());
  for (std::size_t dim = shape.size(); dim-- > 0; index /= shape[dim])
    place[dim] = index % shape[dim];
  return fmt::format("element [{}]", fmt::join(place, ", "));
}

Wording word(const Finding& finding, const WrongValues& wrong) {
  const int digits = digits_for(
      std::abs(wrong.actual - wrong.expected) / std::max(std::abs(wrong.expected), 1e-300), 13);
  const std::string values =
      fmt::format("{0:.{2}g} where the oracle has {1:.{2}g}", wrong.actual, wrong.expected, digits);
  const bool is_scalar = wrong.shape.empty();
  std::string extent = "wrong " + finding.tensor;
  if (!is_scalar) {
    extent +=
        fmt::format(", in {} of {} elements", wrong.wrong_elements, element_count(wrong.shape));
  }
  if (finding.kind == FindingKind::kReplicaDrift) {
    extent +=
        is_scalar ? "; other ranks hold a right copy" : "; each has a right copy on some rank";
  }
  const std::string allowed = wrong.tolerance > 0
                                  ? fmt::format("rounding allows {:.1e}", wrong.tolerance)
                                  : "they must be equal";
  std::vector<Detail> rows{
      {calls::name_side(finding.axes, wrong.ranks), extent},
      {"worst", fmt::format("{} on rank {} is {} ({})",
                            is_scalar ? finding.tensor : element_name(wrong.shape, wrong.index),
                            wrong.rank.value, values, allowed)}};
  const Quantities& quantities = std::get<ValueEvidence>(finding.evidence).quantities;
  if (wrong.pattern)
    rows.push_back({"pattern", pattern_text(*wrong.pattern, wrong.rank, quantities)});
  if (wrong.cause) rows.push_back({"cause", cause_text(*wrong.cause, wrong.rank)});
  return {fmt::format("{} is wrong on {}: {}", finding.tensor, name_ranks(wrong.ranks),
                      wrong.pattern || wrong.cause ? rows.back().text : values),
          rows};
}

Wording word(const Finding& finding, const UnequalReplicas& unequal) {
  constexpr std::array kReasons{
      ", which got it from one collective", ", which computed it from the same inputs",
      " before the first step", ", where it should have been reduced", ", which must decide alike"};
  const std::string message =
      fmt::format("{} differs by {:.1e} between ranks {} and {}{}", finding.tensor, unequal.gap,
                  unequal.first.value, unequal.second.value,
                  kReasons.at(static_cast<std::size_t>(unequal.due)));
  return {message, {{calls::name_side(finding.axes, finding.suspects), message}}};
}

std::string share_text(const std::optional<Share>& share) {
  if (!share) return "nothing";
  const Block& block = share->block;
  std::string text = fmt::format("rows [{}, {})", block.first_row, block.first_row + block.rows);
  if (block.cols > 1 || block.first_col > 0) {
    text += fmt::format(" x columns [{}, {})", block.first_col, block.first_col + block.cols);
  }
  if (share->size == block.size()) return text;
  return fmt::format("elements [{}, {}) of {}", share->begin, share->begin + share->size, text);
}

Wording word(const Finding& finding, const WrongShare& wrong) {
  const int rank = finding.culprits.front().value;
  const std::string message =
      fmt::format("rank {} holds {} of {}, where the layout gives it {}", rank,
                  share_text(wrong.held), finding.tensor, share_text(wrong.due));
  std::vector<Detail> rows{{name_ranks(finding.culprits), "wrong part of " + finding.tensor},
                           {"for example", message}};
  if (wrong.on_wrong_axis()) {
    rows.push_back({"cause", wrong.tied ? "the two tied copies are split on different axes"
                                        : "the parameter is split on the wrong axis"});
  } else if (wrong.taken_from) {
    rows.push_back({"cause", fmt::format("rank {} took rank {}'s shard for its own", rank,
                                         wrong.taken_from->value)});
  }
  return {message, rows};
}

std::string gap_text(const std::string& tensor, const CoverageGap& gap) {
  switch (gap.kind) {
    case CoverageGap::kNoHolder:
      return tensor + " is held by no rank";
    case CoverageGap::kHoles:
      return fmt::format("{} has {} of {} elements that no rank holds, from {}", tensor, gap.count,
                         element_count(gap.shape), gap.index);
    case CoverageGap::kPastEnd:
      return fmt::format("{} has {} elements, but rank {} reports some past its end", tensor,
                         element_count(gap.shape), gap.rank.value);
    case CoverageGap::kOtherShape:
      return fmt::format("{} has shape [{}] on the ranks and [{}] in one process", tensor,
                         fmt::join(gap.shape, ", "), fmt::join(gap.expected_shape, ", "));
    case CoverageGap::kShapesDiffer:
      return tensor + " has different shapes on different ranks";
    case CoverageGap::kNotSavedOnce:
      return tensor + " was not written exactly once and whole";
    case CoverageGap::kNotInReference:
      return tensor + " is not reported by the reference";
    case CoverageGap::kReferenceNotFinite:
      return tensor + " is not finite in the reference";
    case CoverageGap::kStepsUnreported:
      break;
  }
  return "the ranks ended without reporting every step";
}

Wording word(const Finding& finding, const CoverageGap& gap) {
  const std::string message = gap_text(finding.tensor, gap);
  return {message, {{"cause", message}}};
}

Wording word(const Finding& /*finding*/, const Misrouted& misrouted) {
  const std::string message =
      fmt::format("a token passed over an expert that is likelier than the one it chose, by {:.2g}",
                  misrouted.regret);
  return {message, {{"routing", message}}};
}

Wording word(const Finding& finding, const SharedSamples& shared) {
  const std::string message =
      fmt::format("{} both drew {} of the samples in one pass, though each is to have a share",
                  name_ranks(finding.suspects), shared.count);
  return {message,
          {{"samples", message},
           {"cure", "give the samplers one seed, and each replica's its own rank"}}};
}

Wording word(const Finding& finding, const Redrawn& /*redrawn*/) {
  const std::string message = fmt::format(
      "on {} a recomputation drew other random numbers than the forward pass, so the gradient is "
      "not that of the loss",
      name_ranks(finding.culprits));
  return {message, {{"recomputation", message}, {"cure", "restore the generators' states for it"}}};
}

Wording word(const Finding& finding, const NotFinite& /*not_finite*/) {
  const std::string message = fmt::format(
      "the optimizer was given {}, which is not finite, nor is the plain model's for that batch "
      "and loss",
      finding.tensor);
  std::vector<Detail> rows{{"cause", message}};
  if (!finding.suspects.empty()) {
    rows.push_back({"arises", "in the batch or the loss of " + name_ranks(finding.suspects)});
  }
  return {message, rows};
}

// What sets the wrong tensors apart from the right ones, if their names show it.
std::string what_they_share(const Finding& finding, const Words& others, const Words& right) {
  if (right.empty()) return "; none of their kind is right";
  const auto parts_of = [](const std::string& name) { return split(name, "._"); };
  for (const std::string& part : parts_of(finding.tensor)) {
    const auto has_it = [&](const std::string& name) { return contains(parts_of(name), part); };
    const bool is_a_word = !std::ranges::all_of(part, [](char c) { return c >= '0' && c <= '9'; });
    if (is_a_word && std::ranges::all_of(others, has_it) && std::ranges::none_of(right, has_it))
      return fmt::format("; just those with \"{}\" in their names", part);
  }
  return "";
}

Detail also_wrong_row(const Finding& finding, const ValueEvidence& evidence) {
  std::string text = calls::name_few(evidence.also_wrong, 1);
  const auto* wrong = std::get_if<WrongValues>(&evidence.fault);
  if (wrong == nullptr) return {"also wrong", text};
  if (!without(evidence.also_wrong_on, wrong->ranks).empty())
    text += ", on " + name_ranks(evidence.also_wrong_on);
  if (evidence.right) text += what_they_share(finding, evidence.also_wrong, *evidence.right);
  return {"also wrong", text};
}

}  // namespace

Wording word(const Finding& finding, const ValueEvidence& evidence) {
  Wording wording =
      std::visit([&](const auto& fault) { return word(finding, fault); }, evidence.fault);
  for (const Lead& lead : evidence.leads)
    wording.details.push_back(word(lead, evidence.quantities));
  if (!evidence.also_wrong.empty()) wording.details.push_back(also_wrong_row(finding, evidence));
  return wording;
}

}  // namespace shardcheck
