#include "frontends/scenario/shrink/shrink.h"

#include <fmt/core.h>

#include "base/errors.h"
#include "base/json.h"
#include "base/text_file.h"
#include "core/comm/rank_json.h"
#include "frontends/scenario/read/compact_json.h"
#include "frontends/scenario/read/conform.h"
#include "frontends/scenario/read/keys.h"
#include "frontends/scenario/read/overrides.h"
#include "frontends/scenario/read/size_limits.h"
#include "frontends/scenario/shrink/search.h"

namespace shardcheck {
namespace {

CheckedScenario run_original(Scenario scenario, const std::string& origin,
                             const RunOptions& options) {
  try {
    Result result = run_scenario(scenario, options);
    if (!result.findings.empty()) return {std::move(scenario), std::move(result)};
    throw InputError(fmt::format("the run is {}, so there is no finding to shrink towards",
                                 name_of(result.verdict())));
  } catch (const InputError& error) {
    throw InputError(fmt::format("{}: {}", origin, error.what()));
  }
}

// Takes the keys that do not change the run out of `document`, and returns those worth keeping.
Json take_labels(Json& document) {
  Json labels{{"version", kScenarioVersion}};
  for (const char* key : {"name", "source", "description"}) {
    if (document.contains(key)) labels[key] = document[key];
  }
  // The schema's path is relative to the old file.
  for (const char* key : {"$schema", "version", "name", "source", "description", "expect"}) {
    document.erase(key);
  }
  return labels;
}

Json expectation_of(const Finding& finding) {
  Json expect{{"kind", name_of(finding.kind)}};
  if (finding.step) expect["step"] = *finding.step;
  if (!finding.site.empty()) expect["site"] = finding.site;
  if (!finding.tensor.empty()) expect["tensor"] = finding.tensor;
  if (!finding.culprits.empty()) expect["culprits"] = sorted_set(finding.culprits);
  return expect;
}

}  // namespace

Shrunk shrink_scenario(std::string_view text, const std::string& origin,
                       const ReadOptions& read_options, const RunOptions& run_options) {
  CheckedScenario original =
      run_original(read_scenario_text(text, origin, read_options), origin, run_options);
  Json document = parse_json(decode_text(text));
  for (const std::string& assignment : read_options.overrides) apply_override(document, assignment);
  document = conform(document, scenario_type());
  Json output = take_labels(document);

  shrink::Search search(std::move(document), original, run_options);
  const bool is_job = std::holds_alternative<Job>(original.scenario.work);
  for (int cuts = -1; cuts != search.cuts();) {
    cuts = search.cuts();
    (is_job ? shrink::cut_job : shrink::cut_program)(search);
  }

  Json smallest = search.document();
  take_labels(smallest);
  output.update(smallest);
  output["expect"] = expectation_of(search.finding());
  return {std::move(original), search.best(), compact_json(output), search.runs() + 1};
}

}  // namespace shardcheck
