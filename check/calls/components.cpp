#include "check/calls/components.h"

#include <algorithm>

namespace shardcheck::calls {
namespace {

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

}  // namespace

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
    const auto stays = [&](int node) {
      return std::all_of(graph[node].begin(), graph[node].end(), [&](int to) { return seen[to]; });
    };
    if (component.size() < 2 || !std::all_of(component.begin(), component.end(), stays)) continue;
    std::sort(component.begin(), component.end());
    cycles.push_back(std::move(component));
  }
  std::sort(cycles.begin(), cycles.end());
  return cycles;
}

}  // namespace shardcheck::calls
