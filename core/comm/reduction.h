#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "core/comm/call.h"

namespace shardcheck {

using Bytes = std::vector<std::byte>;
using ByteView = std::span<const std::byte>;

// Combines equally long buffers element by element, in their order, with NCCL's arithmetic: every
// operation rounds to `dtype`, and an average of floats scales each input before it adds.
Bytes reduce_buffers(std::span<const ByteView> inputs, DType dtype, ReduceOp op);

}  // namespace shardcheck
