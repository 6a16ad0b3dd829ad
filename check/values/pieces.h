// One tensor as the ranks hold it, and its comparison with what it should be.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/job/snapshot.h"
#include "core/record/result.h"

namespace shardcheck {

// Values that nobody changes, so that copies can share them.
class SharedValues {
 public:
  SharedValues(Values values = {})  // NOLINT(google-explicit-constructor)
      : values_(std::make_shared<const Values>(std::move(values))) {}
  operator const Values&() const { return *values_; }  // NOLINT(google-explicit-constructor)

  const double* data() const { return values_->data(); }
  std::size_t size() const { return values_->size(); }
  auto begin() const { return values_->begin(); }
  auto end() const { return values_->end(); }
  double front() const { return values_->at(0); }
  double operator[](std::size_t index) const { return (*values_)[index]; }
  bool is_shared() const { return values_.use_count() > 1; }

 private:
  std::shared_ptr<const Values> values_;
};

// Consecutive elements of a block, on one rank. Pieces that share values have one place.
struct Piece {
  GlobalRank rank;
  Block block;
  std::int64_t begin = 0;
  SharedValues values;
};

// The inverse of Block::whole_index, for an element within the block's columns.
inline std::int64_t index_in_block(const Block& block, std::int64_t index, std::int64_t cols) {
  return (index / cols - block.first_row) * block.cols + index % cols - block.first_col;
}

struct HeldTensor {
  std::string name;  // as in a finding
  Shape shape;
  std::vector<Piece> pieces;  // by rank

  std::int64_t size() const { return element_count(shape); }
  std::int64_t index_of(const Piece& piece, std::int64_t element) const {
    return piece.block.whole_index(piece.begin + element, columns);
  }
  // Calls visit(index in the whole tensor, value).
  template <class Visit>
  void for_each(const Piece& piece, Visit visit) const {
    for_each_run(piece, [&](std::int64_t at, std::int64_t index, std::int64_t length) {
      for (std::int64_t i = 0; i < length; ++i) visit(index + i, piece.values[at + i]);
    });
  }
  // As Block::for_each_run.
  template <class Visit>
  void for_each_run(const Piece& piece, Visit visit) const {
    piece.block.for_each_run(piece.begin, std::ssize(piece.values), columns, visit);
  }
  Ranks holders() const;

  std::int64_t columns = 1;  // of the matrix that blocks refer to
};

struct Assembled {
  Values values;      // each element from its lowest holder; NaN where there is none
  double spread = 0;  // the most by which another holder differs
};

Assembled assemble(const HeldTensor& tensor);

struct WrongPiece {
  const Piece* piece = nullptr;
  std::int64_t index = 0;  // in the whole tensor, of its worst element
  double value = 0;
  double error = 0;  // infinite for a NaN
};

struct Agreement {
  std::vector<WrongPiece> wrong;
  std::int64_t wrong_elements = 0;
  bool has_right_copy = false;  // some other rank holds each wrong element right
  double largest_error = 0;
  std::vector<double> errors;  // the largest of each piece

  const WrongPiece& worst() const;
  Ranks wrong_ranks() const;
};

// Every piece is held against `expected`, replicas too.
Agreement compare(const HeldTensor& tensor, const Values& expected, double tolerance);

inline bool agrees(const HeldTensor& tensor, const Values& expected, double tolerance) {
  return compare(tensor, expected, tolerance).wrong.empty();
}

// Keeps the tensor in `worst` if it is among the few with the largest errors.
void note_errors(const HeldTensor& tensor, int step, const Agreement& agreement, double tolerance,
                 std::vector<TensorErrors>& worst);

bool all_finite(const TensorSet& tensors);
double largest_magnitude(const Values& values);
double largest_gap(const Values& a, const Values& b);

}  // namespace shardcheck
