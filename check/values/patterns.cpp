#include "check/values/patterns.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>

namespace shardcheck {
namespace {

// Fewer elements than this fit almost any story.
constexpr std::size_t kTellingSize = 3;

std::string rounded_pattern(const Values& actual, const Values& expected, double tolerance) {
  for (const DType dtype : {DType::kBf16, DType::kFp16, DType::kFp32}) {
    const auto fits = [dtype](double value) { return round_to(dtype, value) == value; };
    const double allowed = tolerance + unit_roundoff(dtype) * largest_magnitude(expected);
    if (std::all_of(actual.begin(), actual.end(), fits) &&
        largest_gap(actual, expected) <= allowed) {
      return fmt::format("the oracle's, rounded to {}", name_of(dtype));
    }
  }
  return {};
}

// Whether `wrong` holds the oracle's values from the place of `other`, `shift` elements on.
bool holds_values_of(const Departure& departure, const Piece& wrong, const Piece& other,
                     std::int64_t shift) {
  std::size_t compared = 0;
  const auto count = static_cast<std::int64_t>(std::min(wrong.values.size(), other.values.size()));
  for (std::int64_t i = 0; i < count; ++i) {
    if (i + shift < 0 || i + shift >= count) continue;
    const double source = departure.expected[departure.tensor.index_of(other, i + shift)];
    if (!(std::abs(wrong.values[i] - source) <= departure.tolerance)) return false;
    ++compared;
  }
  return compared >= kTellingSize;
}

std::string misplaced_pattern(const Departure& departure) {
  const Piece& wrong = *departure.agreement.worst().piece;
  for (const Piece& other : departure.tensor.pieces) {
    const bool elsewhere = other.begin != wrong.begin || other.block != wrong.block;
    if (elsewhere && holds_values_of(departure, wrong, other, 0)) {
      return fmt::format("rank {}'s shard equals rank {}'s shard of the oracle", wrong.rank.value,
                         other.rank.value);
    }
  }
  for (const int shift : {1, -1, 2, -2, 3, -3}) {
    if (holds_values_of(departure, wrong, wrong, shift)) {
      return fmt::format("the oracle's, read at an offset of {:+} elements", shift);
    }
  }
  return {};
}

// Replicas that were never summed each hold a part of the value.
std::string partial_pattern(const Departure& departure) {
  const HeldTensor& tensor = departure.tensor;
  Values sum(tensor.size());
  std::vector<int> copies(tensor.size());
  for (const Piece& piece : tensor.pieces) {
    tensor.for_each(piece, [&](std::int64_t index, double value) {
      sum[index] += value;
      ++copies[index];
    });
  }
  const int most = *std::max_element(copies.begin(), copies.end());
  if (most < 2 || sum.size() < kTellingSize) return {};
  const auto factor = fit_multiple(sum, departure.expected, departure.tolerance * most);
  // Copies that come in equal sets add up to a whole multiple.
  if (!factor || *factor < 0.5 || std::abs(*factor - std::round(*factor)) > 1e-3) return {};
  return std::round(*factor) < most ? "the copies differ, and add up to the oracle's" : "";
}

}  // namespace

WrongElements::WrongElements(const Departure& departure) {
  for (const WrongPiece& wrong : departure.agreement.wrong) {
    departure.tensor.for_each(*wrong.piece, [&](std::int64_t index, double value) {
      if (std::abs(value - departure.expected[index]) <= departure.tolerance) return;
      indices_.push_back(index);
      actual_.push_back(value);
    });
  }
}

Values WrongElements::of(const Values& whole) const {
  Values values;
  for (const std::int64_t index : indices_) values.push_back(whole[index]);
  return values;
}

Values difference(Values a, const Values& b) {
  for (std::size_t i = 0; i < a.size(); ++i) a[i] -= b[i];
  return a;
}

std::optional<double> fit_multiple(const Values& values, const Values& basis, double tolerance) {
  const double length = std::inner_product(basis.begin(), basis.end(), basis.begin(), 0.0);
  if (length == 0) return std::nullopt;
  const double factor =
      std::inner_product(basis.begin(), basis.end(), values.begin(), 0.0) / length;
  for (std::size_t i = 0; i < values.size(); ++i) {
    const double allowed = tolerance * std::max(1.0, std::abs(factor));
    if (!(std::abs(values[i] - factor * basis[i]) <= allowed)) return std::nullopt;
  }
  return factor;
}

std::string format_factor(double factor) {
  const double hidden_digits = factor == 1 ? 0 : -std::log10(std::abs(factor - 1));
  return fmt::format("{:.{}g}", factor, 4 + static_cast<int>(std::clamp(hidden_digits, 0.0, 11.0)));
}

std::string find_pattern(const Departure& departure) {
  const WrongElements wrong(departure);
  const Values& actual = wrong.actual();
  const Values expected = wrong.of(departure.expected);
  const double tolerance = departure.tolerance;
  if (!std::isfinite(largest_magnitude(actual))) return "not finite";
  if (departure.previous != nullptr) {
    const Values previous = wrong.of(*departure.previous);
    if (largest_gap(actual, previous) <= tolerance) return "one step stale";
    const auto factor =
        fit_multiple(difference(actual, previous), difference(expected, previous), tolerance);
    if (factor && actual.size() >= kTellingSize && largest_magnitude(previous) > 0) {
      return fmt::format("it changed by {} times the oracle's change", format_factor(*factor));
    }
  }
  if (largest_magnitude(actual) == 0) return "zero";
  const bool telling =
      actual.size() >= kTellingSize || std::ssize(actual) >= departure.tensor.size();
  if (const auto factor = fit_multiple(actual, expected, tolerance);
      factor && telling && largest_magnitude(expected) > tolerance) {
    return fmt::format("{} times the oracle", format_factor(*factor));
  }
  std::string pattern = rounded_pattern(actual, expected, tolerance);
  if (pattern.empty()) pattern = misplaced_pattern(departure);
  return pattern.empty() ? partial_pattern(departure) : pattern;
}

}  // namespace shardcheck
