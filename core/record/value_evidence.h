// What shows a tensor to be wrong.
#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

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
    kUnchanged,     // in the first step, where nothing can be stale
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
enum class Sameness : std::uint8_t { kOneCollective, kSameInputs, kStart, kReduced, kDecision };
constexpr auto names_of(Sameness /*unused*/) {
  return std::array{"collective", "inputs", "start", "reduced", "decision"};
}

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

// The finding's two suspects both drew `count` samples, though each was to have a share.
struct SharedSamples {
  std::int64_t count = 0;
};

// A forward pass that was done again, for the backward pass, drew other random numbers.
struct Redrawn {};

// The optimizer was given a gradient that is not finite, and the replay gives none that is.
struct NotFinite {};

// What an oracle knows of where a wrong value arose.
struct Lead {
  enum class Kind : std::uint8_t {
    kOutputDeparts,  // of the module `subject`, on `ranks`
    kGradientDeparts,
    kModulesAgree,
    kInputWrong,  // that of `ranks` to the collective `subject`; by the factor `number`, unless 0
    kInputsAgree,
    kLastWritten,
    kOptimizer,      // of the class `subject`
    kOptionDiffers,  // on `ranks`, as `subject` says
    kEdited,
    kIdleStep,
    kLoaded,
    kMoved,
    kCoupled,  // the samples of a batch, by the layer `subject`
    kUneven,   // `subject` lists the replicas' right weights
    kLogicPass,
    kRerun,
    kDoesNotFollow,  // `subject`, on `ranks`, from `basis`; by the factor `number`, unless 0
    // These are about the sum at `site` over the group `basis`, on `ranks`.
    kNeverSummed,
    kSummedAgain,  // `number` times in all
    kWrongGroup,   // namely `subject`
    kWrongOp,      // namely `subject`
    kWrongSum,     // its result is not the sum of its terms
  };
  Kind kind = Kind::kRerun;
  std::string subject;
  std::string site;
  Ranks ranks;
  double number = 0;
  std::string basis;
};
constexpr auto names_of(Lead::Kind /*unused*/) {
  return std::array{"output_departs", "gradient_departs", "modules_agree", "input_wrong",
                    "inputs_agree",   "last_written",     "optimizer",     "option_differs",
                    "edited",         "idle_step",        "loaded",        "moved",
                    "coupled",        "uneven",           "logic_pass",    "rerun",
                    "does_not_follow"};
}

// Named numbers of a job, which a wrong factor may equal.
using Quantities = std::vector<std::pair<std::string, double>>;

struct ValueEvidence {
  std::variant<WrongValues, UnequalReplicas, WrongShare, CoverageGap, Misrouted, SharedSamples,
               Redrawn, NotFinite>
      fault;
  std::vector<std::string> also_wrong;  // tensors of the same phase
  Ranks also_wrong_on;
  // Those of the phase that are right and could have shown an error, if all were compared.
  std::optional<std::vector<std::string>> right;
  std::vector<Lead> leads;
  Quantities quantities;
};

}  // namespace shardcheck
