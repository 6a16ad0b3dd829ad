#include "check/compare/pieces.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace shardcheck {
namespace {

double gap(double a, double b) {
  if (a == b) return 0;
  const double difference = std::abs(a - b);
  return std::isnan(difference) ? std::numeric_limits<double>::infinity() : difference;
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
  for (const Piece& piece : tensor.pieces) {
    tensor.for_each(piece, [&](std::int64_t index, double value) {
      if (seen[index] == 0) whole.values[index] = value;
      seen[index] = 1;
      whole.spread = std::max(whole.spread, gap(value, whole.values[index]));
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
  for (const Piece& piece : tensor.pieces) {
    WrongPiece worst{&piece};
    tensor.for_each(piece, [&](std::int64_t index, double value) {
      const double error = gap(value, expected[index]);
      if (error > worst.error) worst = {&piece, index, value, error};
    });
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

double largest_magnitude(const Values& values) {
  double largest = 0;
  for (const double value : values) largest = std::max(largest, gap(value, 0));
  return largest;
}

double largest_gap(const Values& a, const Values& b) {
  double largest = 0;
  for (std::size_t i = 0; i < a.size(); ++i) largest = std::max(largest, gap(a[i], b[i]));
  return largest;
}

}  // namespace shardcheck
