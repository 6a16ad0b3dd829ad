#include "check/values/pieces.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <unordered_map>
#include <unordered_set>

#include "base/vectors.h"

namespace shardcheck {
namespace {

double gap(double a, double b) {
  if (a == b) return 0;
  const double difference = std::abs(a - b);
  return std::isnan(difference) ? std::numeric_limits<double>::infinity() : difference;
}

double largest_gap(const double* a, const double* b, std::size_t count) {
  return gap(
      largest_magnitude_by(count, [=](std::size_t i) { return a[i] == b[i] ? 0 : a[i] - b[i]; }),
      0);
}

// The first of its elements with the largest error, which is looked for only above `tolerance`.
WrongPiece worst_element(const HeldTensor& tensor, const Piece& piece, const Values& expected,
                         double tolerance) {
  double largest = 0;
  tensor.for_each_run(piece, [&](std::int64_t at, std::int64_t index, std::int64_t length) {
    largest = std::max(largest, largest_gap(piece.values.data() + at, &expected[index], length));
  });
  if (largest <= tolerance) return {.error = largest};
  WrongPiece worst;
  tensor.for_each(piece, [&](std::int64_t index, double value) {
    const double error = gap(value, expected[index]);
    if (error > worst.error) worst = {nullptr, index, value, error};
  });
  return worst;
}

}  // namespace

Ranks HeldTensor::holders() const {
  Ranks ranks;
  for (const Piece& piece : pieces) ranks.push_back(piece.rank);
  return sorted_set(std::move(ranks));
}

Assembled assemble(const HeldTensor& tensor) {
  Assembled whole{Values(tensor.size(), std::numeric_limits<double>::quiet_NaN())};
  std::vector<char> seen(tensor.size());
  std::unordered_set<const double*> shared;
  for (const Piece& piece : tensor.pieces) {
    if (piece.values.is_shared() && !shared.insert(piece.values.data()).second) continue;
    tensor.for_each_run(piece, [&](std::int64_t at, std::int64_t index, std::int64_t length) {
      const double* values = piece.values.data() + at;
      double* first = &whole.values[index];
      char* marks = &seen[index];
      if (std::memchr(marks, 1, length) == nullptr) {
        std::copy_n(values, length, first);
      } else {
        for (std::int64_t i = 0; i < length; ++i) first[i] = marks[i] != 0 ? first[i] : values[i];
        whole.spread = std::max(whole.spread, largest_gap(values, first, length));
      }
      std::fill_n(marks, length, 1);
    });
  }
  return whole;
}

const WrongPiece& Agreement::worst() const {
  return *std::max_element(wrong.begin(), wrong.end(),
                           [](const auto& a, const auto& b) { return a.error < b.error; });
}

Ranks Agreement::wrong_ranks() const {
  Ranks ranks;
  for (const WrongPiece& entry : wrong) ranks.push_back(entry.piece->rank);
  return sorted_set(std::move(ranks));
}

Agreement compare(const HeldTensor& tensor, const Values& expected, double tolerance) {
  Agreement agreement;
  std::unordered_map<const double*, WrongPiece> shared;
  for (const Piece& piece : tensor.pieces) {
    const auto known = shared.find(piece.values.data());
    WrongPiece worst =
        known != shared.end() ? known->second : worst_element(tensor, piece, expected, tolerance);
    worst.piece = &piece;
    if (piece.values.is_shared()) shared.try_emplace(piece.values.data(), worst);
    agreement.errors.push_back(worst.error);
    agreement.largest_error = std::max(agreement.largest_error, worst.error);
    if (!(worst.error <= tolerance)) agreement.wrong.push_back(worst);
  }
  if (agreement.wrong.empty()) return agreement;

  constexpr unsigned kHeldRight = 1;
  constexpr unsigned kHeldWrong = 2;
  std::vector<unsigned> held(expected.size());
  for (const Piece& piece : tensor.pieces) {
    tensor.for_each(piece, [&](std::int64_t index, double value) {
      held[index] |= gap(value, expected[index]) <= tolerance ? kHeldRight : kHeldWrong;
    });
  }
  const auto only_wrong = std::count(held.begin(), held.end(), kHeldWrong);
  agreement.wrong_elements =
      only_wrong + std::count(held.begin(), held.end(), kHeldRight | kHeldWrong);
  agreement.has_right_copy = only_wrong == 0;
  return agreement;
}

void note_errors(const HeldTensor& tensor, int step, const Agreement& agreement, double tolerance,
                 std::vector<TensorErrors>& worst) {
  constexpr std::size_t kKept = 16;
  constexpr double kLargestShare = 1e30;  // JSON has no infinity
  const auto share = [tolerance](double error) {
    return error == 0 ? 0 : std::fmin(error / tolerance, kLargestShare);
  };
  TensorErrors errors{tensor.name, step, share(agreement.largest_error)};
  if (errors.worst == 0 || (worst.size() == kKept && errors.worst <= worst.back().worst)) return;
  for (std::size_t i = 0; i < tensor.pieces.size(); ++i) {
    errors.ranks.push_back(tensor.pieces[i].rank);
    errors.shares.push_back(share(agreement.errors[i]));
  }
  const auto place = std::find_if(worst.begin(), worst.end(), [&](const TensorErrors& kept) {
    return kept.worst < errors.worst;
  });
  worst.insert(place, std::move(errors));
  if (worst.size() > kKept) worst.pop_back();
}

bool all_finite(const TensorSet& tensors) {
  return std::ranges::all_of(
      tensors, [](const Values& values) { return std::isfinite(largest_magnitude(values)); });
}

double largest_magnitude(const Values& values) {
  return gap(largest_magnitude_by(values.size(), [&](std::size_t i) { return values[i]; }), 0);
}

double largest_gap(const Values& a, const Values& b) {
  return largest_gap(a.data(), b.data(), a.size());
}

}  // namespace shardcheck
