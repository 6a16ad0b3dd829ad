// The same training job on one device. It shares the job and its seeded inputs with the engine,
// and no formula, kernel or partitioning.
#pragma once

#include <memory>

#include "core/job/job.h"
#include "core/job/reference.h"

namespace shardcheck {

// The result keeps its own copy of `job`, and may be called from several threads at once.
std::unique_ptr<Reference> make_oracle(const Job& job, int workers = 1);

}  // namespace shardcheck
