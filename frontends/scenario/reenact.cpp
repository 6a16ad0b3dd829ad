#include "frontends/scenario/reenact.h"

#include "check/calls/excerpt.h"
#include "frontends/scenario/emit_scenario.h"
#include "frontends/scenario/read/write_program.h"
#include "frontends/scenario/run/run.h"

namespace shardcheck {
namespace {

bool gives(const Program& program, const Finding& finding) {
  const Result result = run_scenario({.work = program});
  return !result.findings.empty() && result.findings.front().kind == finding.kind &&
         result.findings.front().culprits == finding.culprits;
}

}  // namespace

Reenactment reenact(std::span<const History> histories, const Finding& finding,
                    const std::string& name) {
  std::optional<Program> plain;
  for (const Excerpt kind : {Excerpt::kWithLeadUp, Excerpt::kAlone, Excerpt::kMarked}) {
    const bool whole = !histories.front().partial;
    Program program =
        whole ? program_of(histories) : program_of(excerpt_of(histories, finding, kind));
    if (gives(program, finding)) return {program_scenario_text(program, name, &finding), true};
    if (whole || kind == Excerpt::kAlone) plain = std::move(program);
    if (whole) break;
  }
  return {program_scenario_text(*plain, name), false};
}

}  // namespace shardcheck
