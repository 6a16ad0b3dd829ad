#pragma once

#include <fmt/format.h>
#include <gmock/gmock.h>

#include <cstdlib>
#include <string>

#include "check/text/wording.h"
#include "frontends/scenario/read/reader.h"
#include "frontends/scenario/run/run.h"

namespace shardcheck {

inline Result run_text(const std::string& json, const RunOptions& options = {.workers = 1}) {
  return run_scenario(read_scenario_text(json, "test"), options);
}

// Every word and rank list of the findings.
inline std::string told(const Result& result) {
  std::string text;
  for (const Finding& finding : result.findings) {
    text += fmt::format("{} in the {} pass at {}, culprits [{}], suspects [{}]: {}\n",
                        name_of(finding.kind), finding.pass, finding.site,
                        format_ranks(finding.culprits), format_ranks(finding.suspects),
                        word(finding).message);
    for (const Detail& row : word(finding).details)
      text += fmt::format("  {}: {}\n", row.label, row.text);
  }
  for (const std::string& note : result.notes) text += note + "\n";
  return text;
}

// And every bit of the figures.
inline std::string everything_in(const Result& result) {
  std::string text = told(result);
  for (const Finding& finding : result.findings) text += format_ranks(finding.waiting);
  for (const StepSummary& step : result.steps) {
    text += fmt::format(" {:a} {:a} {:a}", step.loss.actual.value_or(-1),
                        step.grad_norm.actual.value_or(-1), step.grad_norm.oracle.value_or(-1));
  }
  for (const PassSummary& pass : result.passes) {
    text += fmt::format(" {} {} {:a}", pass.calls, pass.tensors, pass.worst_error);
  }
  return text;
}

inline testing::AssertionResult is_clean(const std::string& json) {
  const Result result = run_text(json);
  if (result.verdict() == Verdict::kClean && result.passes.back().tensors > 0) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << json << "\n" << told(result);
}

// Sanitized builds and `tools/test --quick` run a sample of the long seeded tests.
inline bool runs_a_sample() {
  const char* scale = std::getenv("SHARDCHECK_TEST_SCALE");
  return scale != nullptr && std::string_view(scale) == "small";
}

}  // namespace shardcheck
