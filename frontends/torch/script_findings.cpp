#include "frontends/torch/script_findings.h"

#include <algorithm>

#include "check/calls/explain.h"

namespace shardcheck::torch {
namespace {

// The call checker sees no store, so it cannot say who is to blame once a rank waits on one.
void add_store_waits(const std::vector<Whereabouts>& places, std::vector<Finding>& findings) {
  std::map<std::pair<std::string, std::string>, Ranks> by_site_and_key;
  for (int rank = 0; rank < std::ssize(places); ++rank) {
    for (const Whereabouts::Wait& wait : places[rank].waits) {
      if (!wait.store_key) continue;
      by_site_and_key[{wait.stack->site, *wait.store_key}].push_back({rank});
    }
  }
  const auto explains_it = [](const Finding& finding) {
    return finding.kind == FindingKind::kRankFailed || finding.kind == FindingKind::kBadRank ||
           finding.kind == FindingKind::kMismatch;
  };
  if (by_site_and_key.empty() || std::ranges::any_of(findings, explains_it)) return;

  Finding deadlock{.site = by_site_and_key.begin()->first.first, .op = "store"};
  calls::StoreWait store;
  for (const auto& [place, ranks] : by_site_and_key)
    store.waiters.push_back({ranks, place.first, place.second});
  for (int rank = 0; rank < std::ssize(places); ++rank) deadlock.suspects.push_back({rank});
  const auto in_calls = std::ranges::find(findings, FindingKind::kDeadlock, &Finding::kind);
  if (in_calls != findings.end()) {
    store.in_calls = std::get<calls::Hang>(in_calls->evidence);
    findings.erase(in_calls);
  }
  deadlock.evidence = std::move(store);
  findings.insert(findings.begin(), std::move(deadlock));
}

RanksByStack stacks_for(const Finding& finding, const Router& router,
                        const std::vector<Whereabouts>& places) {
  RanksByStack stacks;
  if (finding.kind == FindingKind::kRace) {
    for (const Router::RaceStacks& each : router.races()) {
      if (each.call->site == finding.site) stacks[*each.access].push_back(each.rank);
    }
  } else if (finding.kind == FindingKind::kDeadlock || finding.kind == FindingKind::kMismatch) {
    for (GlobalRank rank; rank.value < std::ssize(places); ++rank.value) {
      const std::vector<Whereabouts::Wait>& waits = places[rank.value].waits;
      for (const Whereabouts::Wait& wait : waits) stacks[*wait.stack].push_back(rank);
      const Stack* pending = router.first_pending_stack(rank);
      if (waits.empty() && pending != nullptr) stacks[*pending].push_back(rank);
    }
  } else if (finding.kind != FindingKind::kOrderHazard) {
    for (const GlobalRank rank : finding.culprits) {
      if (const Stack* stack = places[rank.value].ended_at) stacks[*stack].push_back(rank);
    }
  }
  return stacks;
}

}  // namespace

std::vector<Finding> explain_script(const Router& router, const std::vector<Whereabouts>& places) {
  std::vector<Finding> findings = explain_histories(router.histories());
  add_store_waits(places, findings);
  for (Finding& finding : findings) {
    const Ranks& accused = finding.culprits.empty() ? finding.suspects : finding.culprits;
    finding.stacks = shared_stacks(stacks_for(finding, router, places), accused);
  }
  return findings;
}

}  // namespace shardcheck::torch
