// A framework as a set of defaults. It forbids nothing, and any key overrides it.
#pragma once

#include "core/job/job.h"

namespace shardcheck {

enum class Framework : std::uint8_t { kMegatron, kColossalAi, kDeepSpeed, kTorchTitan };
constexpr auto names_of(Framework /*unused*/) {
  return std::array{"megatron", "colossalai", "deepspeed", "torchtitan"};
}

struct Preset {
  std::string_view order = kDefaultOrder;
  LayoutKind layout = LayoutKind::kBucket;
  LayoutKind zero3_layout = layout;
  bool experts_follow_tp = true;  // or else expert_tp is 1
  LossScaler scaler;
};

constexpr Preset preset_of(Framework framework) {
  switch (framework) {
    case Framework::kColossalAi:
      return {
          .order = "dp,pp,ep,tp", .layout = LayoutKind::kPerParam, .scaler = {.max_scale = 0x1p32}};
    case Framework::kDeepSpeed:
      return {.layout = LayoutKind::kFlatGroup,
              .zero3_layout = LayoutKind::kPerParam,
              .scaler = {.first_growth_delay = 1}};
    case Framework::kTorchTitan:
      return {.layout = LayoutKind::kDim0,
              .experts_follow_tp = false,
              .scaler = {.growth_interval = 2000, .hysteresis = 1}};
    case Framework::kMegatron:
      break;
  }
  return {};
}

}  // namespace shardcheck
