// Input past these is refused. They also keep every product of two sizes within 64 bits.
#pragma once

#include <cstdint>

namespace shardcheck {

constexpr int kScenarioVersion = 1;

constexpr int kMaxFileBytes = 16 << 20;
constexpr int kMaxNesting = 32;
constexpr int kMaxRanks = 32'768;
constexpr int kMaxSteps = 100'000;
constexpr int kMaxLayers = 32'768;         // and model chunks
constexpr int kMaxMicrobatches = 1 << 24;  // of all replicas in one step
constexpr int kMaxDimension = 1 << 24;
constexpr int kMaxParameterTensors = 1 << 20;
constexpr std::int64_t kMaxTensorElements = std::int64_t{1} << 28;
constexpr std::int64_t kMaxModelElements = std::int64_t{1} << 31;
constexpr std::int64_t kMaxProgramLines = std::int64_t{1} << 26;  // summed over the ranks

}  // namespace shardcheck
