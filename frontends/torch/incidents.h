// What goes wrong in a script without stopping it, and without showing in its histories.
#pragma once

#include <map>
#include <span>

#include "frontends/torch/stacks.h"

namespace shardcheck::torch {

// Of a tensor of several dimensions whose memory a call moves as it is. Empty for any other.
struct MemoryLayout {
  Shape shape;
  Shape strides;
};
MemoryLayout read_layout(const Fields& call);

struct MatchedCall {
  const Origin* origin = nullptr;
  Op op = Op::kBarrier;
  const MemoryLayout* layout = nullptr;
};

class Incidents {
 public:
  void examine(std::span<const MatchedCall> calls);
  // `freed_at` is null unless the race is on memory that was reused.
  void add_stream_race(const Origin& later, const Stack& earlier, const Stack* freed_at,
                       const Fields& race);
  void set_unused(GlobalRank rank, Words parameters) { unused_[rank] = std::move(parameters); }

  // The earliest first.
  std::vector<Finding> findings() const;
  calls::Circumstances circumstances() const;

 private:
  struct Incident {
    Finding finding;
    RanksByStack earlier;
    RanksByStack later;
    std::int64_t order = INT64_MAX;  // among the races of its rank
  };

  void compare_layouts(const MatchedCall& first, const MatchedCall& other);
  void look_for_slip(std::span<const MatchedCall> calls, int Origin::*count);

  std::map<std::pair<Stack, Stack>, Incident> incidents_;
  std::optional<calls::Circumstances::Slip> slip_;
  std::map<GlobalRank, Words> unused_;
};

}  // namespace shardcheck::torch
