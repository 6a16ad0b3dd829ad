// What each rank of a launch should hold: its parameters, its tp slice of each, and its buckets.
#pragma once

#include <vector>

#include "core/job/layout.h"
#include "core/job/mesh.h"
#include "core/job/parameters.h"
#include "core/record/block.h"

namespace shardcheck {

// Slice `index` of `count`, along `split_dim`.
Block slice_of(const Parameter& parameter, std::optional<int> split_dim, int index, int count);

// The part of a state that goes with `block` of its parameter. Row and column states are vectors.
Block state_block(StateForm form, const Block& block);

// The same for all ranks of one stage and ep coordinate.
struct Holdings {
  std::vector<int> parameters;         // ascending, frozen ones too
  std::vector<Bucket> dense_buckets;   // shared over dp
  std::vector<Bucket> expert_buckets;  // shared over edp

  bool trains_nothing() const { return dense_buckets.empty() && expert_buckets.empty(); }
};

class Placement {
 public:
  Placement(const Job& job, const Launch& launch);

  const Launch& launch() const { return launch_; }
  const Mesh& mesh() const { return mesh_; }
  const std::vector<Parameter>& parameters() const { return parameters_; }

  // Model chunks are numbered in model order; chunk c runs on stage c mod pp.
  int chunk_count() const { return static_cast<int>(launch_.layers_per_stage.size()); }
  int chunk_of(const Parameter& parameter) const;
  int chunk_of_layer(int layer) const { return chunk_of_layer_.at(layer); }

  const Holdings& holdings(GlobalRank rank) const;
  Block block(int parameter, GlobalRank rank) const;
  // The ranks among which ZeRO shares the parameter, and the shard that is this rank's.
  const Group& replica_group(int parameter, GlobalRank rank) const;
  int shard_index(int parameter, GlobalRank rank) const;
  // The part of its block that `rank` owns, for each trainable parameter that it holds.
  std::vector<Segment> segments(GlobalRank rank) const;

 private:
  void fill_buckets(Holdings& holdings) const;

  Launch launch_;
  Mesh mesh_;
  std::vector<Parameter> parameters_;
  std::vector<int> chunk_of_layer_;
  std::vector<Holdings> holdings_;  // by stage, then ep
};

}  // namespace shardcheck
