#include "check/calls/wait_graph.h"

#include <algorithm>

namespace shardcheck::calls {
namespace {

using Graph = std::vector<std::vector<int>>;  // each node's successors

// Depth first, with a stack of its own: a chain of waits can be as long as the world is large.
void finish_order(const Graph& graph, int start, std::vector<bool>& seen, std::vector<int>& order) {
  std::vector<std::pair<int, std::size_t>> path{{start, 0}};
  seen[start] = true;
  while (!path.empty()) {
    auto& [node, edge] = path.back();
    if (edge == graph[node].size()) {
      order.push_back(node);
      path.pop_back();
    } else if (const int next = graph[node][edge++]; !seen[next]) {
      seen[next] = true;
      path.emplace_back(next, 0);
    }
  }
}

// The strongly connected components that no edge leaves, each sorted, without lone nodes. This is
// Kosaraju's algorithm.
std::vector<std::vector<int>> closed_cycles(const Graph& graph) {
  const int size = static_cast<int>(graph.size());
  Graph reversed(size);
  std::vector<bool> seen(size);
  std::vector<int> order;
  for (int node = 0; node < size; ++node) {
    for (const int next : graph[node]) reversed[next].push_back(node);
    if (!seen[node]) finish_order(graph, node, seen, order);
  }

  std::vector<std::vector<int>> cycles;
  seen.assign(size, false);
  for (auto start = order.rbegin(); start != order.rend(); ++start) {
    if (seen[*start]) continue;
    std::vector<int> component;
    finish_order(reversed, *start, seen, component);
    // Components appear sources first, so an edge that leaves this one meets an unseen node.
    const auto is_seen = [&](int node) -> bool { return seen[node]; };
    const auto stays = [&](int node) { return std::ranges::all_of(graph[node], is_seen); };
    if (component.size() < 2 || !std::ranges::all_of(component, stays)) continue;
    std::ranges::sort(component);
    cycles.push_back(std::move(component));
  }
  std::ranges::sort(cycles);
  return cycles;
}

// Whether the rank waits for this call, or for one that may be queued behind it.
bool holds_up_its_rank(const RunRecord& run, CallRef call) {
  if (run.is_partial()) return run.is_pending(call) && !run.is_queued(call);
  const History& history = run.history(call.rank);
  if (history.ending == Ending::kReturned) return true;
  return std::any_of(history.events.begin() + call.index, history.events.end(),
                     [&](const Event& later) {
                       return later.awaited && later.state == EventState::kPending &&
                              later.group == run.event(call).group;
                     });
}

// A transfer that later calls have passed is the last resort.
std::optional<CallRef> first_unfinished(const RunRecord& run, GlobalRank rank) {
  std::optional<CallRef> transfer;
  bool passed = false;
  for (CallRef call{rank}; call.index < run.call_count(rank); ++call.index) {
    if (!run.is_pending(call)) {
      passed = true;
    } else if (!is_transfer(run.signature(call).op)) {
      return transfer && !passed ? transfer : call;
    } else if (!transfer || passed) {
      transfer = call;
      passed = false;
    }
  }
  return transfer;
}

}  // namespace

std::optional<CallRef> blocking_call(const RunRecord& run, GlobalRank rank) {
  if (run.is_partial()) return first_unfinished(run, rank);
  for (CallRef call{rank}; call.index < run.call_count(rank); ++call.index) {
    const Event& event = run.event(call);
    if (event.state != EventState::kPending || !event.awaited) continue;
    const bool others_follow =
        call.index + 1 < run.call_count(rank) && run.event({rank, call.index + 1}).joins_previous;
    // Of a batch, name a transfer that has no partner.
    if (!others_follow || run.partners(call).size() < 2) return call;
  }
  return std::nullopt;
}

Calls blocking_calls(const RunRecord& run, const Ranks& ranks) {
  Calls calls;
  for (const GlobalRank rank : ranks) {
    if (const auto call = blocking_call(run, rank)) calls.push_back(*call);
  }
  return calls;
}

// The nodes are the ranks and then the matches, which keeps the edges linear in number.
std::vector<Cycle> find_cycles(const RunRecord& run, const std::vector<Match>& open) {
  const int ranks = static_cast<int>(run.ranks().size());
  Graph graph(ranks + open.size());
  for (int node = ranks; node < std::ssize(graph); ++node) {
    const Match& match = open[node - ranks];
    for (const CallRef call : match.present) {
      if (holds_up_its_rank(run, call)) graph[call.rank.value].push_back(node);
      if (run.is_queued(call)) graph[node].push_back(call.rank.value);
    }
    for (const GlobalRank rank : match.absent) {
      graph[node].push_back(rank.value);
      // This edge ties all the calls that wait for one exited rank into one cycle.
      if (run.history(rank).ending == Ending::kReturned) graph[rank.value].push_back(node);
    }
  }

  std::vector<Cycle> cycles;
  for (const std::vector<int>& nodes : closed_cycles(graph)) {
    Cycle& cycle = cycles.emplace_back();
    for (const int node : nodes) {
      if (node < ranks) {
        cycle.awaited.push_back({node});
      } else {
        cycle.matches.push_back(open[node - ranks]);
      }
    }
  }
  return cycles;
}

}  // namespace shardcheck::calls
