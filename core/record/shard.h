// What ranks hold of their tensors. Every front end yields this plain data, and the value checker
// sees nothing else.
#pragma once

#include <memory>
#include <string>

#include "base/names.h"
#include "base/shape.h"
#include "core/comm/rank.h"
#include "core/record/block.h"

namespace shardcheck {

// In the order in which a step makes them.
enum class Phase : std::uint8_t {
  kRouting,
  kLoss,
  kOverflow,   // 1 if the step is skipped
  kLossScale,  // for the next step
  kGradient,   // reduced and unscaled
  kNorm,
  kClipped,
  kState,
  kMaster,
  kWorking,
  kSavedMaster,
  kSavedState,
  kOther,
};
// A tensor's name is its phase's, with a dot and the parameter's name if it has one.
constexpr auto names_of(Phase /*unused*/) {
  return std::array{"routing",     "loss",         "overflow", "loss_scale", "grad",
                    "grad_norm",   "clipped_grad", "state",    "param",      "working_param",
                    "saved.param", "saved.state",  "other"};
}

// Of a tensor that a user named.
inline Phase phase_of(std::string_view name) {
  return parse_name<Phase>(name.substr(0, name.find('.'))).value_or(Phase::kOther);
}

struct TensorKey {
  int step = 0;
  Phase phase = Phase::kOther;
  std::string name;
  int instance = 0;  // tells apart the times at which a step meets it
  auto operator<=>(const TensorKey&) const = default;
};

// Values that nobody changes, so that copies can share them.
class SharedValues {
 public:
  SharedValues(Values values = {})  // NOLINT(google-explicit-constructor)
      : values_(std::make_shared<const Values>(std::move(values))) {}
  operator const Values&() const { return *values_; }  // NOLINT(google-explicit-constructor)

  const double* data() const { return values_->data(); }
  std::size_t size() const { return values_->size(); }
  auto begin() const { return values_->begin(); }
  auto end() const { return values_->end(); }
  double front() const { return values_->at(0); }
  double operator[](std::size_t index) const { return (*values_)[index]; }
  bool is_shared() const { return values_.use_count() > 1; }

 private:
  std::shared_ptr<const Values> values_;
};

// What one rank holds of a tensor: consecutive elements of `block` from its element `begin`, or
// else runs of equal length from `starts`, which are plain indices if each run has one element.
// Shards that share values have one place.
struct Shard {
  GlobalRank rank;
  Block block;
  std::int64_t begin = 0;
  SharedValues values;
  std::vector<std::int64_t> starts;

  bool has_place_of(const Shard& other) const {
    return block == other.block && begin == other.begin && starts == other.starts;
  }
};

struct ShardedTensor {
  TensorKey key;
  Shape shape;
  std::vector<Shard> shards;  // by rank
  std::int64_t columns = 1;   // of the matrix that blocks refer to

  std::int64_t size() const { return element_count(shape); }
  std::int64_t index_of(const Shard& shard, std::int64_t element) const {
    if (shard.starts.empty()) return shard.block.whole_index(shard.begin + element, columns);
    const std::int64_t length = std::ssize(shard.values) / std::ssize(shard.starts);
    return shard.starts[element / length] + element % length;
  }
  // As Block::for_each_run.
  template <class Visit>
  void for_each_run(const Shard& shard, Visit visit) const {
    const std::int64_t count = std::ssize(shard.values);
    const std::int64_t runs = std::ssize(shard.starts);
    if (runs == 0) return shard.block.for_each_run(shard.begin, count, columns, visit);
    for (std::int64_t run = 0; run < runs; ++run) {
      visit(run * (count / runs), shard.starts[run], count / runs);
    }
  }
  // Calls visit(index in the whole tensor, value).
  template <class Visit>
  void for_each(const Shard& shard, Visit visit) const {
    for_each_run(shard, [&](std::int64_t at, std::int64_t index, std::int64_t length) {
      for (std::int64_t i = 0; i < length; ++i) visit(index + i, shard.values[at + i]);
    });
  }
  Ranks holders() const {
    Ranks ranks;
    for (const Shard& shard : shards) ranks.push_back(shard.rank);
    return sorted_set(std::move(ranks));
  }
};

}  // namespace shardcheck
