#pragma once

#include <algorithm>
#include <cstdint>

namespace shardcheck {

// A rectangle of a tensor, seen as a matrix.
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
  // Its inverse, for an element within the block's columns.
  std::int64_t own_index(std::int64_t index, std::int64_t whole_cols) const {
    return (index / whole_cols - first_row) * cols + index % whole_cols - first_col;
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

}  // namespace shardcheck
