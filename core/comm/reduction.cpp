#include "core/comm/reduction.h"

#include <cmath>
#include <type_traits>

#include "base/vectors.h"

namespace shardcheck {
namespace {

// The type in which one operation is done. Integers wrap, as they do on a GPU.
template <class T>
using Arithmetic = std::conditional_t<std::is_integral_v<T>, std::uint64_t,
                                      std::conditional_t<std::is_same_v<T, double>, double, float>>;

template <class T>
T add(T a, T b) {
  return static_cast<T>(static_cast<Arithmetic<T>>(a) + static_cast<Arithmetic<T>>(b));
}

template <class T>
T multiply(T a, T b) {
  return static_cast<T>(static_cast<Arithmetic<T>>(a) * static_cast<Arithmetic<T>>(b));
}

// Like a GPU's fmax and fmin, this drops a NaN: a maximum is no way to spread one.
template <class T>
T extreme(T a, T b, bool largest) {
  if constexpr (!std::is_integral_v<T>) {
    if (std::isnan(static_cast<Arithmetic<T>>(a))) return b;
  }
  return (largest ? a < b : b < a) ? b : a;
}

// total[i] = combine(total[i], input[i])
template <class T, class Combine>
void fold(Bytes& total, ByteView input, Combine combine) {
  vectorised([&] {
    T* totals = reinterpret_cast<T*>(total.data());
    const T* inputs = reinterpret_cast<const T*>(input.data());
    const std::size_t count = total.size() / sizeof(T);
    SHARDCHECK_INDEPENDENT_ITERATIONS
    for (std::size_t i = 0; i < count; ++i) totals[i] = combine(totals[i], inputs[i]);
  });
}

template <class T>
void average(Bytes& total, std::span<const ByteView> others) {
  const auto size = static_cast<std::int64_t>(others.size()) + 1;
  if constexpr (std::is_integral_v<T>) {
    for (const ByteView input : others) fold<T>(total, input, add<T>);
    fold<T>(total, total, [size](T sum, T /*unused*/) { return static_cast<T>(sum / size); });
  } else {
    const auto share = static_cast<T>(1 / static_cast<Arithmetic<T>>(size));
    fold<T>(total, total, [share](T first, T /*unused*/) { return multiply(first, share); });
    for (const ByteView input : others) {
      fold<T>(total, input, [share](T sum, T next) { return add(sum, multiply(next, share)); });
    }
  }
}

template <class T>
void combine_into(Bytes& total, std::span<const ByteView> others, ReduceOp op) {
  if (op == ReduceOp::kAvg) return average<T>(total, others);
  for (const ByteView input : others) {
    if (op == ReduceOp::kSum) {
      fold<T>(total, input, [](T a, T b) { return add(a, b); });
    } else if (op == ReduceOp::kProd) {
      fold<T>(total, input, [](T a, T b) { return multiply(a, b); });
    } else {
      fold<T>(total, input, [op](T a, T b) { return extreme(a, b, op == ReduceOp::kMax); });
    }
  }
}

}  // namespace

Bytes reduce_buffers(std::span<const ByteView> inputs, DType dtype, ReduceOp op) {
  Bytes total(inputs.front().begin(), inputs.front().end());
  with_element_type(
      dtype, [&](auto element) { combine_into<decltype(element)>(total, inputs.subspan(1), op); });
  return total;
}

}  // namespace shardcheck
