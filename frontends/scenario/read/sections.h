// The readers of a conformed scenario's sections. Each resolves its defaults, checks the rules
// that span several keys, and throws InputError.
#pragma once

#include <vector>

#include "core/job/scenario.h"
#include "frontends/scenario/read/node.h"
#include "frontends/scenario/read/presets.h"
#include "frontends/scenario/read/selectors.h"
#include "frontends/scenario/read/size_limits.h"

namespace shardcheck {

// The mesh of one launch, and the section that gave it: `parallel` or `checkpoint.parallel`.
struct MeshSection {
  Node node;
  Parallel parallel;
};

Job read_job(const Node& root);
Program read_program(const Node& root);
std::vector<Fault> read_faults(const Node& faults, const Job& job);

// The parts of read_job.

// One for each launch.
std::vector<MeshSection> read_meshes(const Node& root, const Preset& preset);
// Without the keys that pick microbatches or parameters, which need the rest of the job.
Model read_model(const Node& root, const std::vector<MeshSection>& meshes);
std::vector<Launch> read_launches(const Node& root, const std::vector<MeshSection>& meshes,
                                  const Model& model);

}  // namespace shardcheck
