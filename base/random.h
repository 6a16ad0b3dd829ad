#pragma once

#include <cstdint>
#include <string_view>

namespace shardcheck {

// Counter-based random numbers: a value depends only on the keys that lead to it, so a rank can
// draw its own slice of a tensor, and every platform draws the same.
class RandomStream {
 public:
  explicit constexpr RandomStream(std::uint64_t seed) : state_(mix(seed)) {}

  constexpr RandomStream at(std::int64_t key) const {
    return RandomStream(state_ ^ mix(~static_cast<std::uint64_t>(key)));
  }
  constexpr RandomStream at(std::string_view key) const {
    RandomStream stream = *this;
    for (const char letter : key) stream = stream.at(static_cast<unsigned char>(letter));
    return stream;
  }

  constexpr std::uint64_t bits() const { return state_; }
  // In [0, bound).
  constexpr int below(int bound) const {
    return static_cast<int>(state_ % static_cast<std::uint64_t>(bound));
  }
  // In [-1, 1).
  constexpr double symmetric() const { return static_cast<double>(state_ >> 11U) * 0x1p-52 - 1; }

 private:
  // The SplitMix64 finaliser.
  static constexpr std::uint64_t mix(std::uint64_t x) {
    x += 0x9e3779b97f4a7c15U;
    x = (x ^ (x >> 30U)) * 0xbf58476d1ce4e5b9U;
    x = (x ^ (x >> 27U)) * 0x94d049bb133111ebU;
    return x ^ (x >> 31U);
  }

  std::uint64_t state_;
};

}  // namespace shardcheck
