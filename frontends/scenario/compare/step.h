// What the checks of one step share.
#pragma once

#include "check/values/judge.h"
#include "frontends/scenario/compare/tolerances.h"

namespace shardcheck {

struct CheckedStep {
  StepRecord& record;
  Judge judge;
  const Placement& placement;
  Tolerances tolerances;
  StepSummary summary;
  std::optional<std::string> inconclusive;  // why

  const Launch& launch() const { return placement.launch(); }
  bool is_start() const { return record.step() < launch().first_step; }
  // Nothing more is checked then.
  bool settled() const { return judge.has_finding() || inconclusive; }
};

}  // namespace shardcheck
