#include "check/text/departure_text.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace shardcheck {
namespace {

std::string element_name(const HeldTensor& tensor, std::int64_t index) {
  if (tensor.shape.empty()) return tensor.name;
  std::string inner;
  for (std::size_t dim = tensor.shape.size() - 1; dim > 0; --dim) {
    inner = fmt::format(", {}{}", index % tensor.shape[dim], inner);
    index /= tensor.shape[dim];
  }
  return fmt::format("element [{}{}]", index, inner);
}

// With enough digits to show where they differ.
std::string contrast(double actual, double expected) {
  const double share = std::abs(actual - expected) / std::max(std::abs(expected), 1e-300);
  const int digits =
      share > 0 ? 4 + static_cast<int>(std::clamp(-std::log10(share), 0.0, 13.0)) : 4;
  return fmt::format("{:.{}g} where the oracle has {:.{}g}", actual, digits, expected, digits);
}

}  // namespace

Finding describe_departure(const Departure& departure, const std::string& place,
                           const std::function<Cause(const Departure&)>& explain) {
  const HeldTensor& tensor = departure.tensor;
  const Agreement& agreement = departure.agreement;
  const WrongPiece& worst = agreement.worst();
  const std::string pattern = find_pattern(departure);
  const bool wants_cause = explain && (pattern.empty() || tensor.shape.empty());
  const Cause cause = wants_cause ? explain(departure) : Cause{};
  Finding finding{
      .kind = agreement.has_right_copy ? FindingKind::kReplicaDrift : FindingKind::kDivergence,
      .site = cause.site,
      .tensor = tensor.name,
      .suspects = cause.suspects};

  const std::string values = contrast(worst.value, departure.expected[worst.index]);
  const std::string& summary = !cause.text.empty() ? cause.text
                               : !pattern.empty()  ? pattern
                                                   : values;
  finding.message = fmt::format("{} is wrong on {}: {}", tensor.name,
                                name_ranks(agreement.wrong_ranks()), summary);
  std::string extent = fmt::format("wrong {}", tensor.name);
  if (!tensor.shape.empty()) {
    extent += fmt::format(", in {} of {} elements", agreement.wrong_elements, tensor.size());
  }
  if (agreement.has_right_copy) extent += "; other ranks hold a right copy";
  finding.details = {{place, extent},
                     {"worst", fmt::format("{} on rank {} is {} (rounding allows {:.1e})",
                                           element_name(tensor, worst.index),
                                           worst.piece->rank.value, values, departure.tolerance)}};
  if (!pattern.empty()) finding.details.push_back({"pattern", pattern});
  if (!cause.text.empty()) finding.details.push_back({"cause", cause.text});
  return finding;
}

void add_others_row(const std::vector<std::string>& others, Finding& finding) {
  if (others.empty()) return;
  const std::size_t more = others.size() - 1;
  finding.details.push_back(
      {"also wrong", others.front() + (more > 0 ? fmt::format(" and {} more", more) : "")});
}

}  // namespace shardcheck
