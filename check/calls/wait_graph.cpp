#include "check/calls/wait_graph.h"

#include <algorithm>
#include <boost/graph/adjacency_list.hpp>
#include <boost/graph/strong_components.hpp>

namespace shardcheck::calls {
namespace {

using Graph = boost::adjacency_list<>;

// The strongly connected components that no edge leaves, each sorted, without lone nodes.
std::vector<std::vector<int>> closed_cycles(const Graph& graph) {
  std::vector<int> component(num_vertices(graph));
  std::vector<std::vector<int>> cycles(boost::strong_components(graph, component.data()));
  for (int node = 0; node < std::ssize(component); ++node) cycles[component[node]].push_back(node);
  for (const auto edge : boost::make_iterator_range(edges(graph))) {
    const int from = component[source(edge, graph)];
    if (from != component[target(edge, graph)]) cycles[from].clear();
  }
  std::erase_if(cycles, [](const std::vector<int>& nodes) { return nodes.size() < 2; });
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
  for (int node = ranks; node < ranks + std::ssize(open); ++node) {
    const Match& match = open[node - ranks];
    for (const CallRef call : match.present) {
      if (holds_up_its_rank(run, call)) add_edge(call.rank.value, node, graph);
      if (run.is_queued(call)) add_edge(node, call.rank.value, graph);
    }
    for (const GlobalRank rank : match.absent) {
      add_edge(node, rank.value, graph);
      // This edge ties all the calls that wait for one exited rank into one cycle.
      if (run.history(rank).ending == Ending::kReturned) add_edge(rank.value, node, graph);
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
