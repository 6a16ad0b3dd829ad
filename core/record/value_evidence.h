// What shows a tensor to be wrong.
#pragma once

#include <optional>
#include <string>
#include <variant>

#include "base/dtype.h"
#include "base/shape.h"
#include "core/comm/rank.h"
#include "core/record/block.h"

namespace shardcheck {

// The form of an error, as the tensor alone shows it.
struct ErrorPattern {
  enum Kind : std::uint8_t {
    kNotFinite,
    kStale,
    kScaledChange,  // by `number`
    kZero,
    kScaled,       // by `number`
    kRounded,      // to `dtype`
    kMisplaced,    // the worst shard has the values of `other`'s
    kShifted,      // by `number` elements
    kCopiesAddUp,  // to `number` times the oracle's
    kCopiesAverage,
  };
  Kind kind = kNotFinite;
  double number = 0;
  DType dtype = DType::kFp32;
  GlobalRank other;
};

// What went wrong in the making of the tensor.
struct ErrorCause {
  enum Kind : std::uint8_t {
    kReplicaMiscounted,     // replica `index` counts `factor` times
    kMicrobatchMiscounted,  // likewise
    kMicrobatchAlone,
    kUnreducedOnOne,  // the worst shard is its own replica's contribution
    kUnreducedOnEach,
    kNormUnsummed,    // over the groups named `subject`
    kNormMiscounted,  // the tensors that `subject` names count `factor` times
    kNotClipped,
    kOverflowMissed,
    kNeedlessSkip,
  };
  Kind kind = kNotClipped;
  double factor = 0;
  int index = 0;
  std::string subject;
};

struct WrongValues {
  Ranks ranks;
  Shape shape;
  std::int64_t wrong_elements = 0;
  // The worst of them:
  GlobalRank rank;
  std::int64_t index = 0;
  double actual = 0;
  double expected = 0;
  double tolerance = 0;
  std::optional<ErrorPattern> pattern;
  std::optional<ErrorCause> cause;
};

// Why replicas must agree bit for bit.
enum class Sameness : std::uint8_t { kOneCollective, kSameInputs, kStart };

// The finding's suspects are the replicas.
struct UnequalReplicas {
  Sameness due = Sameness::kOneCollective;
  GlobalRank first;
  GlobalRank second;
  double gap = 0;
};

// `size` elements of `block`, from its element `begin`.
struct Share {
  GlobalRank rank;
  Block block;
  std::int64_t begin = 0;
  std::int64_t size = 0;
  bool operator==(const Share&) const = default;
};

// The first culprit holds other elements than its layout gives it.
struct WrongShare {
  std::optional<Share> held;
  std::optional<Share> due;
  bool tied = false;
  std::optional<GlobalRank> taken_from;  // the replica whose share it holds

  bool on_wrong_axis() const { return held && due && held->block.rows != due->block.rows; }
};

// The shards do not make up the tensor.
struct CoverageGap {
  enum Kind : std::uint8_t {
    kNoHolder,
    kHoles,    // `count` elements, the first of them at `index`
    kPastEnd,  // on `rank`
    kOtherShape,
    kShapesDiffer,  // between ranks
    kNotSavedOnce,
    kNotInReference,
    kReferenceNotFinite,
    kStepsUnreported,
  };
  Kind kind = kNoHolder;
  Shape shape;  // as the ranks have it
  Shape expected_shape;
  std::int64_t count = 0;
  std::int64_t index = 0;
  GlobalRank rank;
};

// A token passed over an expert that is likelier than its choice by `regret`.
struct Misrouted {
  double regret = 0;
};

struct ValueEvidence {
  std::variant<WrongValues, UnequalReplicas, WrongShare, CoverageGap, Misrouted> fault;
  std::vector<std::string> also_wrong;  // tensors of the same phase
};

}  // namespace shardcheck
