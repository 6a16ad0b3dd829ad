#pragma once

#include <vector>

namespace shardcheck::calls {

using Graph = std::vector<std::vector<int>>;  // each node's successors

// The strongly connected components that no edge leaves, each sorted, without lone nodes.
std::vector<std::vector<int>> closed_cycles(const Graph& graph);

}  // namespace shardcheck::calls
