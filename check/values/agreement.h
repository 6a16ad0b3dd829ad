// One tensor's shards, held against what they should be and against each other.
#pragma once

#include <cmath>

#include "check/values/expected.h"
#include "core/record/shard.h"

namespace shardcheck {

struct Assembled {
  Values values;      // each element from its lowest holder; NaN where there is none
  double spread = 0;  // the most by which another holder differs
};

Assembled assemble(const ShardedTensor& tensor);

struct WrongShard {
  const Shard* shard = nullptr;
  std::int64_t index = 0;  // in the whole tensor, of its worst element
  double value = 0;
  double error = 0;  // infinite for a NaN
};

struct Agreement {
  std::vector<WrongShard> wrong;
  std::int64_t wrong_elements = 0;
  bool has_right_copy = false;  // some other rank holds each wrong element right
  double largest_error = 0;
  std::vector<double> errors;  // the largest of each shard

  const WrongShard& worst() const;
  Ranks wrong_ranks() const;
};

// Every shard is held against `expected`, replicas too.
Agreement compare(const ShardedTensor& tensor, const Values& expected, double tolerance);

inline bool agrees(const ShardedTensor& tensor, const Values& expected, double tolerance) {
  return compare(tensor, expected, tolerance).wrong.empty();
}

struct Departure {
  const ShardedTensor& tensor;
  const Expected& expected;
  const Agreement& agreement;

  bool is_right(std::int64_t index, double value) const {
    return std::abs(value - expected.values[index]) <= expected.tolerance;
  }
};

// The first of `shards` that differs at all from an earlier one's copy of the same elements.
std::optional<UnequalReplicas> find_unequal_copies(const ShardedTensor& tensor,
                                                   std::span<const Shard* const> shards);

double sum_of_squares(const Values& values);
double largest_magnitude(const Values& values);
double largest_gap(const Values& a, const Values& b);

}  // namespace shardcheck
