#include "frontends/torch/script_findings.h"

#include <fmt/core.h>

#include <algorithm>

#include "check/calls/explain.h"

namespace shardcheck::torch {
namespace {

constexpr std::size_t kMostStacks = 4;

// The explainer sees no store, so it cannot say who is to blame once a rank waits on one.
void add_store_waits(const std::vector<Whereabouts>& places, std::vector<Finding>& findings) {
  std::map<std::pair<std::string, std::string>, Ranks> by_site_and_key;
  Ranks on_store;
  for (int rank = 0; rank < std::ssize(places); ++rank) {
    for (const Whereabouts::Wait& wait : places[rank].waits) {
      if (!wait.store_key) continue;
      by_site_and_key[{wait.stack->site, *wait.store_key}].push_back({rank});
      on_store.push_back({rank});
    }
  }
  const auto explains_it = [](const Finding& finding) {
    return finding.kind == FindingKind::kRankFailed || finding.kind == FindingKind::kBadRank ||
           finding.kind == FindingKind::kMismatch;
  };
  if (on_store.empty() || std::ranges::any_of(findings, explains_it)) return;

  Finding deadlock{.site = by_site_and_key.begin()->first.first, .op = "store"};
  for (const auto& [place, ranks] : by_site_and_key) {
    deadlock.details.push_back({name_ranks(ranks), fmt::format("{} for the store key \"{}\", at {}",
                                                               ranks.size() == 1 ? "waits" : "wait",
                                                               place.second, place.first)});
  }
  deadlock.message = fmt::format("deadlock: {} {}, which no rank can go on to set",
                                 deadlock.details.front().label, deadlock.details.front().text);
  for (int rank = 0; rank < std::ssize(places); ++rank) deadlock.suspects.push_back({rank});
  const auto in_calls = std::ranges::find(findings, FindingKind::kDeadlock, &Finding::kind);
  if (in_calls != findings.end()) {
    deadlock.details.push_back(in_calls->details.front());
    findings.erase(in_calls);
  }
  deadlock.details.push_back({"cause", "no rank can go on to set the key"});
  findings.insert(findings.begin(), std::move(deadlock));
}

StackRows stacks_of_race(const Router& router, const Finding& race) {
  StackRows stacks;
  for (const Router::RaceStacks& each : router.races()) {
    if (each.call->site == race.site) stacks.add(each.rank, *each.access);
  }
  return stacks;
}

StackRows stacks_of_stuck_ranks(const Router& router, const std::vector<Whereabouts>& places) {
  StackRows stacks;
  for (int rank = 0; rank < std::ssize(places); ++rank) {
    for (const Whereabouts::Wait& wait : places[rank].waits) stacks.add({rank}, *wait.stack);
    const std::vector<const Stack*> pending = router.pending_stacks({rank});
    if (places[rank].waits.empty() && !pending.empty()) stacks.add({rank}, *pending.front());
  }
  return stacks;
}

StackRows stacks_for(const Finding& finding, const Router& router,
                     const std::vector<Whereabouts>& places) {
  if (finding.kind == FindingKind::kRace) return stacks_of_race(router, finding);
  if (finding.kind == FindingKind::kDeadlock || finding.kind == FindingKind::kMismatch) {
    return stacks_of_stuck_ranks(router, places);
  }
  StackRows stacks;
  if (finding.kind == FindingKind::kOrderHazard) return stacks;
  for (const GlobalRank rank : finding.culprits) {
    if (const Stack* stack = places[rank.value].ended_at) stacks.add(rank, *stack);
  }
  return stacks;
}

}  // namespace

std::vector<Finding> explain_script(const Router& router, const std::vector<Whereabouts>& places) {
  std::vector<Finding> findings = explain_histories(router.histories());
  add_store_waits(places, findings);
  for (Finding& finding : findings) {
    const Ranks& accused = finding.culprits.empty() ? finding.suspects : finding.culprits;
    for (Detail& row : stacks_for(finding, router, places).rows(accused, kMostStacks)) {
      finding.details.push_back(std::move(row));
    }
  }
  return findings;
}

}  // namespace shardcheck::torch
