#include "check/values/agreement.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <numeric>
#include <unordered_map>
#include <unordered_set>

#include "base/lists.h"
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
WrongShard worst_element(const ShardedTensor& tensor, const Shard& shard, const Values& expected,
                         double tolerance) {
  double largest = 0;
  tensor.for_each_run(shard, [&](std::int64_t at, std::int64_t index, std::int64_t length) {
    largest = std::max(largest, largest_gap(shard.values.data() + at, &expected[index], length));
  });
  if (largest <= tolerance) return {.error = largest};
  WrongShard worst;
  tensor.for_each(shard, [&](std::int64_t index, double value) {
    const double error = gap(value, expected[index]);
    if (error > worst.error) worst = {nullptr, index, value, error};
  });
  return worst;
}

}  // namespace

Assembled assemble(const ShardedTensor& tensor) {
  Assembled whole{Values(tensor.size(), std::numeric_limits<double>::quiet_NaN())};
  std::vector<char> seen(tensor.size());
  std::unordered_set<const double*> shared;
  for (const Shard& shard : tensor.shards) {
    if (shard.values.is_shared() && !shared.insert(shard.values.data()).second) continue;
    tensor.for_each_run(shard, [&](std::int64_t at, std::int64_t index, std::int64_t length) {
      const double* values = shard.values.data() + at;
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

const WrongShard& Agreement::worst() const {
  return *std::ranges::max_element(wrong, {}, &WrongShard::error);
}

Ranks Agreement::wrong_ranks() const {
  return sorted_set(transformed(wrong, [](const WrongShard& entry) { return entry.shard->rank; }));
}

Agreement compare(const ShardedTensor& tensor, const Values& expected, double tolerance) {
  Agreement agreement;
  std::unordered_map<const double*, WrongShard> shared;
  for (const Shard& shard : tensor.shards) {
    const auto known = shared.find(shard.values.data());
    WrongShard worst =
        known != shared.end() ? known->second : worst_element(tensor, shard, expected, tolerance);
    worst.shard = &shard;
    if (shard.values.is_shared()) shared.try_emplace(shard.values.data(), worst);
    agreement.errors.push_back(worst.error);
    agreement.largest_error = std::max(agreement.largest_error, worst.error);
    if (!(worst.error <= tolerance)) agreement.wrong.push_back(worst);
  }
  if (agreement.wrong.empty()) return agreement;

  constexpr unsigned kHeldRight = 1;
  constexpr unsigned kHeldWrong = 2;
  std::vector<unsigned> held(expected.size());
  for (const Shard& shard : tensor.shards) {
    tensor.for_each(shard, [&](std::int64_t index, double value) {
      held[index] |= gap(value, expected[index]) <= tolerance ? kHeldRight : kHeldWrong;
    });
  }
  const auto only_wrong = std::count(held.begin(), held.end(), kHeldWrong);
  agreement.wrong_elements =
      only_wrong + std::count(held.begin(), held.end(), kHeldRight | kHeldWrong);
  agreement.has_right_copy = only_wrong == 0;
  return agreement;
}

std::optional<UnequalReplicas> find_unequal_copies(const ShardedTensor& tensor,
                                                   std::span<const Shard* const> shards) {
  std::vector<std::pair<const Shard*, double>> first_copies(tensor.size());
  for (const Shard* shard : shards) {
    UnequalReplicas unequal{.second = shard->rank};
    tensor.for_each(*shard, [&](std::int64_t index, double value) {
      auto& [holder, held] = first_copies[index];
      if (holder == nullptr) first_copies[index] = {shard, value};
      if (gap(value, held) <= unequal.gap || (std::isnan(value) && std::isnan(held))) return;
      unequal.first = holder->rank;
      unequal.gap = gap(value, held);
    });
    if (unequal.gap > 0) return unequal;
  }
  return std::nullopt;
}

double sum_of_squares(const Values& values) {
  return std::inner_product(values.begin(), values.end(), values.begin(), 0.0);
}

double largest_magnitude(const Values& values) {
  return gap(largest_magnitude_by(values.size(), [&](std::size_t i) { return values[i]; }), 0);
}

double largest_gap(const Values& a, const Values& b) {
  return largest_gap(a.data(), b.data(), a.size());
}

}  // namespace shardcheck
