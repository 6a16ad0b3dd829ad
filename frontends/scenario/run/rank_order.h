// A launch of a scenario across processes: the order that each rank gets, and what it reports back.
#pragma once

#include <string>
#include <string_view>

#include "engine/engine.h"
#include "frontends/scenario/read/reader.h"

namespace shardcheck {

namespace real {
struct RankTools;
}

// The arguments of read_scenario_text. Ranks get these, so other machines need no copy of the file.
struct ScenarioText {
  std::string text;
  std::string origin;
  ReadOptions options;

  Scenario read() const { return read_scenario_text(text, origin, options); }
};

// `plan` is null for a program scenario.
std::string write_order(const ScenarioText& scenario, const LaunchPlan* plan);

// In a rank process.
void carry_out_order(std::string_view order, const real::RankTools& tools);

// Does to `faults` and `sink` what the rank did to its own.
void replay_report(GlobalRank rank, std::string_view report, FaultSet& faults, SnapshotSink& sink);

}  // namespace shardcheck
