// Where ranks sit, for whoever needs to know nothing else of a mesh.
#pragma once

#include <string>
#include <vector>

#include "core/comm/rank.h"

namespace shardcheck {

struct MeshAxis {
  std::string name;
  std::vector<int> coordinates;  // by rank
};

// Empty where the mesh is unknown.
using Axes = std::vector<MeshAxis>;

// The coordinates that all of `ranks` share, on axes longer than 1: "pp=1, tp=0". May be empty.
std::string shared_coordinates(const Axes& axes, const Ranks& ranks);

}  // namespace shardcheck
