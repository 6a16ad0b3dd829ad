// Finds the loop in a rank's calls.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

namespace shardcheck::calls {

// The search is quadratic, so it is given only this many of the latest calls.
constexpr std::uint32_t kLatestCalls = 4096;

// A stretch in which each call after the first round equals the one `period` before it.
struct Repeat {
  std::size_t period = 0;
  std::size_t matches = 0;
  std::size_t end = 0;

  std::size_t length() const { return period + matches; }
  std::size_t begin() const { return end - length(); }
};

// The longest by `measure` of the stretches that are `telling`, and of equals the one with the
// shortest period. It has no matches if there is none.
template <class Token, class Measure, class Telling>
Repeat longest_repeat(const std::vector<Token>& tokens, Measure measure, Telling telling) {
  const std::size_t size = tokens.size();
  Repeat best;
  const auto beats_best = [&](const Repeat& repeat) {
    return std::invoke(measure, repeat) > std::invoke(measure, best);
  };
  for (std::size_t period = 1; period < size && beats_best({period, size - period}); ++period) {
    for (Repeat repeat{period, 0, period}; repeat.end <= size; ++repeat.end) {
      if (repeat.end < size && tokens[repeat.end] == tokens[repeat.end - period]) {
        ++repeat.matches;
        continue;
      }
      if (beats_best(repeat) && telling(repeat)) best = repeat;
      repeat.matches = 0;
    }
  }
  return best;
}

}  // namespace shardcheck::calls
