// What each rank of a launch should hold: its parameters, its tp slice of each, and its buckets.
#pragma once

#include <algorithm>
#include <vector>

#include "core/job/layout.h"
#include "core/job/mesh.h"
#include "core/job/parameters.h"

namespace shardcheck {

// A rectangle of a parameter, seen as a matrix.
struct Block {
  std::int64_t first_row = 0;
  std::int64_t rows = 0;
  std::int64_t first_col = 0;
  std::int64_t cols = 1;

  std::int64_t size() const { return rows * cols; }
  bool operator==(const Block&) const = default;
  // Where the block's element `index` lies in a whole matrix of `whole_cols` columns.
  std::int64_t whole_index(std::int64_t index, std::int64_t whole_cols) const {
    return (first_row + index / cols) * whole_cols + first_col + index % cols;
  }
  // Cuts elements [begin, begin + count) into runs that are consecutive in the whole matrix too,
  // and calls visit(elements before the run, its whole index, its length).
  template <class Visit>
  void for_each_run(std::int64_t begin, std::int64_t count, std::int64_t whole_cols,
                    Visit visit) const {
    if (count == 0) return;
    std::int64_t index = whole_index(begin, whole_cols);
    std::int64_t room = cols == whole_cols ? count : cols - begin % cols;
    for (std::int64_t done = 0; done < count; room = cols) {
      const std::int64_t length = std::min(room, count - done);
      visit(done, index, length);
      done += length;
      index += length + whole_cols - cols;
    }
  }
};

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
