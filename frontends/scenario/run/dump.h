#pragma once

#include <filesystem>

#include "frontends/scenario/compare/step_record.h"

namespace shardcheck {

// Writes the step's shards, assembled, as `folder`/step-N.safetensors. `dtype` is fp64 or fp32.
// An element that no rank holds is NaN. Throws CannotRun.
void dump_step(const std::filesystem::path& folder, const StepRecord& record,
               const Catalogue& catalogue, DType dtype);

}  // namespace shardcheck
