#include "frontends/torch/script_findings.h"

#include <algorithm>

#include "check/calls/explain.h"

namespace shardcheck::torch {
namespace {

bool explains_a_wait(const Finding& finding) {
  return finding.kind == FindingKind::kRankFailed || finding.kind == FindingKind::kBadRank ||
         finding.kind == FindingKind::kMismatch;
}

bool is_hang(const Finding& finding) {
  return finding.kind == FindingKind::kDeadlock || finding.kind == FindingKind::kMismatch;
}

bool is_connecting(const Whereabouts& place) {
  return std::ranges::any_of(place.waits,
                             [](const auto& wait) { return wait.connecting.has_value(); });
}

// The call checker sees no store, so it cannot say who is to blame once a rank waits on one.
void add_store_waits(const std::vector<Whereabouts>& places, std::vector<Finding>& findings) {
  std::map<std::pair<std::string, std::string>, Ranks> by_site_and_key;
  for (int rank = 0; rank < std::ssize(places); ++rank) {
    for (const Whereabouts::Wait& wait : places[rank].waits) {
      if (!wait.store_key) continue;
      by_site_and_key[{wait.stack->site, *wait.store_key}].push_back({rank});
    }
  }
  if (by_site_and_key.empty() || std::ranges::any_of(findings, explains_a_wait)) return;

  Finding deadlock{.site = by_site_and_key.begin()->first.first, .op = "store"};
  calls::StoreWait store;
  for (const auto& [place, ranks] : by_site_and_key)
    store.waiters.push_back({ranks, place.first, place.second});
  for (int rank = 0; rank < std::ssize(places); ++rank) deadlock.suspects.push_back({rank});
  const auto in_calls = std::ranges::find(findings, FindingKind::kDeadlock, &Finding::kind);
  if (in_calls != findings.end()) {
    if (const auto* hang = std::get_if<calls::Hang>(&in_calls->evidence)) store.in_calls = *hang;
    findings.erase(in_calls);
  }
  deadlock.evidence = std::move(store);
  findings.insert(findings.begin(), std::move(deadlock));
}

// Nor does it see a host that waits for a communicator, unless the rank's call is unmatched too.
void add_connection_wait(const std::vector<Whereabouts>& places, std::vector<Finding>& findings) {
  const Whereabouts::Wait* unseen = nullptr;
  for (const Whereabouts& place : places) {
    for (const Whereabouts::Wait& wait : place.waits) {
      if (unseen == nullptr && wait.connecting && !wait.connecting->call_is_pending) unseen = &wait;
    }
  }
  if (unseen == nullptr || std::ranges::any_of(findings, explains_a_wait)) return;

  const Connecting& stuck = *unseen->connecting;
  Finding deadlock{.site = unseen->stack->site, .op = stuck.op};
  calls::ConnectionWait wait{stuck.group, stuck.arrived};
  const auto site_of = [&](GlobalRank rank) {
    const std::vector<Whereabouts::Wait>& waits = places[rank.value].waits;
    return waits.empty() ? "" : waits.front().stack->site;
  };
  for (const Ranks& ranks : classes_by(stuck.absent, site_of)) {
    wait.absent.push_back({ranks, site_of(ranks.front())});
  }
  if (stuck.op == name_of(Op::kCreateGroup) && stuck.absent.size() < stuck.arrived.size()) {
    deadlock.culprits = stuck.absent;
  }
  if (deadlock.culprits.empty()) deadlock.suspects = stuck.group.members();
  for (GlobalRank rank; rank.value < std::ssize(places); ++rank.value) {
    const bool is_accused = contains(deadlock.culprits, rank) || contains(deadlock.suspects, rank);
    if (!is_accused && !places[rank.value].waits.empty()) deadlock.waiting.push_back(rank);
  }
  deadlock.evidence = std::move(wait);
  std::erase_if(findings, is_hang);
  findings.insert(findings.begin(), std::move(deadlock));
}

std::set<calls::Rule> rules_behind(const Finding& hang, const Router& router,
                                   const std::vector<Whereabouts>& places) {
  using calls::Rule;
  std::set<Rule> rules;
  if (hang.kind == FindingKind::kDeadlock) rules = router.rules_at_work();
  if (hang.op == name_of(Op::kCreateGroup)) rules.insert(Rule::kGroupNames);
  // A member that has exited would never have made the call, so first use is not the trouble.
  const auto waits = [&](GlobalRank rank) { return !places[rank.value].waits.empty(); };
  for (const Whereabouts& place : places) {
    for (const Whereabouts::Wait& wait : place.waits) {
      const auto& stuck = wait.connecting;
      if (!stuck || !stuck->rule || hang.kind != FindingKind::kDeadlock) continue;
      if (!stuck->call_is_pending || std::ranges::all_of(stuck->absent, waits)) {
        rules.insert(*stuck->rule);
      }
    }
  }
  // With either of these, the first use is bound to block.
  if (rules.contains(Rule::kGroupNames) || rules.contains(Rule::kLoneAgainstBatch)) {
    for (const Rule rule : {Rule::kFirstUse, Rule::kFirstTransfer}) rules.erase(rule);
  }
  return rules;
}

RanksByStack stacks_for(const Finding& finding, const Router& router,
                        const std::vector<Whereabouts>& places) {
  RanksByStack stacks;
  if (finding.kind == FindingKind::kRace) {
    for (const Router::RaceStacks& each : router.races()) {
      if (each.call->site == finding.site) stacks[*each.access].push_back(each.rank);
    }
  } else if (is_hang(finding)) {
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

std::vector<Finding> explain_script(const Router& router, const Incidents& incidents,
                                    const std::vector<Whereabouts>& places) {
  std::vector<Finding> findings = explain_histories(router.histories());
  add_connection_wait(places, findings);
  add_store_waits(places, findings);
  for (Finding& finding : findings) {
    const Ranks& accused = finding.culprits.empty() ? finding.suspects : finding.culprits;
    finding.stacks = shared_stacks(stacks_for(finding, router, places), accused);
    if (!is_hang(finding)) continue;
    finding.circumstances = incidents.circumstances();
    finding.circumstances.rules = rules_behind(finding, router, places);
    auto* hang = std::get_if<calls::Hang>(&finding.evidence);
    // A send that has no connection yet has no buffer either.
    if (hang != nullptr && std::ranges::any_of(places, is_connecting)) hang->at_small_send = false;
  }
  // A run goes on after these, so they may have caused the rest, unless that came in an earlier
  // step.
  const std::vector<Finding> silent = incidents.findings();
  const bool came_later = !silent.empty() && !findings.empty() && findings.front().step &&
                          findings.front().step < silent.front().step;
  const bool after_early_access = !findings.empty() && findings.front().kind == FindingKind::kRace;
  findings.insert(came_later || after_early_access ? findings.end() : findings.begin(),
                  silent.begin(), silent.end());
  return findings;
}

}  // namespace shardcheck::torch
