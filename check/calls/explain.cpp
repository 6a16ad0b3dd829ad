#include "check/calls/explain.h"

#include <algorithm>

#include "check/calls/hang_finding.h"
#include "check/calls/incidents.h"
#include "check/calls/order_hazard.h"
#include "check/calls/partial_cause.h"
#include "check/calls/reconcile.h"
#include "check/calls/root_cause.h"

namespace shardcheck {
namespace {

// A race goes on silently, so it can have caused what came in a later step, or a crash.
bool may_have_caused(const Finding& race, const Finding& other) {
  return other.kind == FindingKind::kRankFailed ? race.step <= other.step : race.step < other.step;
}

}  // namespace

std::vector<Finding> explain_histories(std::span<const History> histories, const JobFacts& facts) {
  const calls::RunRecord run(histories, facts);
  const calls::RootCause cause = calls::find_root_cause(run);

  std::vector<Finding> findings = calls::find_breakdowns(run, cause.misled);
  if (cause.diagnosis) {
    Finding stuck = calls::hang_finding(run, *cause.diagnosis);
    const bool comes_first = !findings.empty() && stuck.step && findings.front().step > stuck.step;
    findings.insert(comes_first ? findings.begin() : findings.end(), std::move(stuck));
  }

  std::vector<Finding> races = calls::find_races(run);
  const bool races_first =
      !races.empty() && !findings.empty() && may_have_caused(races.front(), findings.front());
  findings.insert(races_first ? findings.begin() : findings.end(), races.begin(), races.end());

  // Calls that paired up wrongly make cycles of their own.
  const bool slipped = cause.diagnosis && cause.diagnosis->matches.front().settled;
  if (auto hazard = slipped ? std::nullopt : calls::find_order_hazard(run)) {
    findings.push_back(std::move(*hazard));
  }
  return findings;
}

std::vector<Finding> explain_partial_histories(std::span<History> histories) {
  const calls::Calls overtaken = calls::reconcile(histories);
  const calls::RunRecord run(histories);
  if (const auto diagnosis = calls::find_partial_cause(run, overtaken)) {
    return {calls::hang_finding(run, *diagnosis, overtaken)};
  }
  // Where states are known, calls in a dangerous order either ended or show as a cycle.
  const auto shows_no_state = [](const History& history) {
    return history.partial->completion == Completion::kUnknown;
  };
  if (std::all_of(histories.begin(), histories.end(), shows_no_state)) {
    if (auto hazard = calls::find_order_hazard(run)) return {std::move(*hazard)};
  }
  return {};
}

}  // namespace shardcheck
