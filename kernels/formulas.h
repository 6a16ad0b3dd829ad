// The formulas behind Device, written once for the host and the GPU. T is float or double.
#pragma once

#include <cmath>
#include <cstdint>

#include "core/comm/device.h"
#include "core/job/job.h"

namespace shardcheck {

template <class T>
struct Constants {
  T alpha;
  T beta;
  T gamma;
};

// Unlike fmax it keeps a NaN, which overflow detection depends on.
template <class T>
SHARDCHECK_HOST_DEVICE T larger(T a, T b) {
  return (a > b || std::isnan(a)) ? a : b;
}

template <class T>
SHARDCHECK_HOST_DEVICE T normal_cdf(T x) {
  return T(0.5) * (T(1) + std::erf(x * T(0.70710678118654752440)));
}

template <class T>
SHARDCHECK_HOST_DEVICE T normal_density(T x) {
  return T(0.39894228040143267794) * std::exp(T(-0.5) * x * x);
}

template <class T>
SHARDCHECK_HOST_DEVICE T evaluate(Formula formula, const Constants<T>& k, T a, T b) {
  switch (formula) {
    case Formula::kFill:
      return k.alpha;
    case Formula::kScale:
      return k.alpha * a;
    case Formula::kSum:
      return k.alpha * a + k.beta * b;
    case Formula::kProduct:
      return k.alpha * a * b;
    case Formula::kQuotient:
      return a / b;
    case Formula::kMaximum:
      return larger(a, b);
    case Formula::kSquare:
      return a * a + k.alpha;
    case Formula::kAddSquare:
      return k.alpha * a + k.beta * b * b;
    case Formula::kOverRoot:
      return a / (k.alpha * std::sqrt(larger(b, k.gamma)) + k.beta);
    case Formula::kExpDifference:
      return std::exp(a - b);
    case Formula::kLogPlus:
      return std::log(a) + b;
    case Formula::kGelu:
      return a * normal_cdf(a);
    case Formula::kGeluBackward:
      return (normal_cdf(a) + a * normal_density(a)) * b;
  }
  return a;
}

// Folds in fp64 whatever T is, so that a long row adds no rounding of its own.
template <class T>
SHARDCHECK_HOST_DEVICE double reduce_row(Reduction reduction, const T* row, std::int64_t count,
                                         std::int64_t stride) {
  double total = reduction == Reduction::kMax ? -HUGE_VAL : 0.0;
  for (std::int64_t i = 0; i < count; ++i) {
    const double x = row[i * stride];
    switch (reduction) {
      case Reduction::kSum:
        total += x;
        break;
      case Reduction::kSumOfSquares:
        total += x * x;
        break;
      case Reduction::kMax:
        total = larger(x, total);
        break;
      case Reduction::kCountNonFinite:
        total += std::isfinite(x) ? 0 : 1;
        break;
    }
  }
  return total;
}

template <class T>
SHARDCHECK_HOST_DEVICE void softmax_row(const T* a, std::int64_t visible, std::int64_t cols,
                                        T* out) {
  const T top = static_cast<T>(reduce_row(Reduction::kMax, a, visible, 1));
  // Hidden places too, since a loop over the whole row vectorises.
  for (std::int64_t i = 0; i < cols; ++i) out[i] = a[i] > top ? T(0) : a[i] - top;
  for (std::int64_t i = 0; i < cols; ++i) out[i] = std::exp(out[i]);
  for (std::int64_t i = visible; i < cols; ++i) out[i] = 0;
  const T total = static_cast<T>(reduce_row(Reduction::kSum, out, visible, 1));
  for (std::int64_t i = 0; i < visible; ++i) out[i] /= total;
}

template <class T>
SHARDCHECK_HOST_DEVICE T dot(const T* a, const T* b, std::int64_t count) {
  T total = 0;
  for (std::int64_t i = 0; i < count; ++i) total += a[i] * b[i];
  return total;
}

// In fp64 whatever T is: in a short row, the backward pass cancels nearly all of its terms.
template <class T>
struct NormalizedRow {
  SHARDCHECK_HOST_DEVICE NormalizedRow(const T* values, std::int64_t cols)
      : row(values),
        count(static_cast<double>(cols)),
        mean(reduce_row(Reduction::kSum, values, cols, 1) / count) {
    double squares = 0;
    for (std::int64_t i = 0; i < cols; ++i) squares += (row[i] - mean) * (row[i] - mean);
    factor = 1 / std::sqrt(squares / count + kLayerNormEpsilon);
  }
  SHARDCHECK_HOST_DEVICE double operator[](std::int64_t i) const {
    return (row[i] - mean) * factor;
  }

  const T* row;
  double count;
  double mean;
  double factor = 0;
};

template <class T>
SHARDCHECK_HOST_DEVICE void normalize_row(const T* a, std::int64_t cols, T* out) {
  const NormalizedRow<T> normalized(a, cols);
  for (std::int64_t i = 0; i < cols; ++i) out[i] = static_cast<T>(normalized[i]);
}

template <class T>
SHARDCHECK_HOST_DEVICE void normalize_row_backward(const T* a, const T* b, std::int64_t cols,
                                                   T* out) {
  const NormalizedRow<T> normalized(a, cols);
  const double mean = reduce_row(Reduction::kSum, b, cols, 1) / normalized.count;
  double along = 0;
  for (std::int64_t i = 0; i < cols; ++i) along += normalized[i] * b[i];
  along /= normalized.count;
  for (std::int64_t i = 0; i < cols; ++i) {
    out[i] = static_cast<T>(normalized.factor * (b[i] - mean - normalized[i] * along));
  }
}

// A NaN ranks last, so that the places are a permutation even after an overflow.
template <class T>
SHARDCHECK_HOST_DEVICE void rank_row(const T* a, std::int64_t cols, T* out) {
  for (std::int64_t i = 0; i < cols; ++i) {
    const T mine = std::isnan(a[i]) ? -T(HUGE_VAL) : a[i];
    std::int64_t ahead = 0;
    for (std::int64_t j = 0; j < i; ++j) ahead += a[j] >= mine ? 1 : 0;
    for (std::int64_t j = i + 1; j < cols; ++j) ahead += a[j] > mine ? 1 : 0;
    // Then all that are to its left go first, NaNs too.
    for (std::int64_t j = 0; mine == -T(HUGE_VAL) && j < i; ++j) ahead += std::isnan(a[j]) ? 1 : 0;
    out[i] = static_cast<T>(ahead);
  }
}

// Row `row` of dense operands. `b` is null where the formula has no use for it.
template <class T>
SHARDCHECK_HOST_DEVICE void evaluate_row(RowFormula formula, std::int64_t row, std::int64_t cols,
                                         const T* a, const T* b, T* out) {
  const std::int64_t at = row * cols;
  switch (formula) {
    case RowFormula::kSoftmax:
      return softmax_row(a + at, cols, cols, out + at);
    case RowFormula::kCausalSoftmax:
      return softmax_row(a + at, row % cols + 1, cols, out + at);
    case RowFormula::kSoftmaxBackward: {
      const T expected = dot(a + at, b + at, cols);
      for (std::int64_t i = at; i < at + cols; ++i) out[i] = a[i] * (b[i] - expected);
      return;
    }
    case RowFormula::kNormalize:
      return normalize_row(a + at, cols, out + at);
    case RowFormula::kNormalizeBackward:
      return normalize_row_backward(a + at, b + at, cols, out + at);
    case RowFormula::kRanking:
      return rank_row(a + at, cols, out + at);
  }
}

}  // namespace shardcheck
