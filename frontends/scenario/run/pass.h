// One run of a job in one set of types, from its first launch to its last, checked as it goes.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>

#include "core/record/result.h"
#include "frontends/scenario/run/backend.h"

namespace shardcheck {

struct PassRequest {
  std::string name;
  Precision precision;
  std::optional<std::filesystem::path> dump_dir;
  bool keep_histories = false;
  std::function<void(int step)> on_step_checked;  // may be empty
};

struct PassOutcome {
  std::vector<Finding> findings;  // the root cause first
  std::optional<std::string> inconclusive;
  std::vector<StepSummary> steps;
  PassSummary summary;
  bool ran_to_end = false;
  // Of the last launch that ran. Empty unless the request keeps them.
  std::vector<History> histories;
  Parallel parallel;
};

PassOutcome run_pass(const Job& job, const Reference& reference, const PassRequest& request,
                     FaultSet& faults, Backend& backend);

}  // namespace shardcheck
