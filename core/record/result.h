#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/comm/axes.h"
#include "core/record/finding.h"
#include "core/record/timeline.h"

namespace shardcheck {

enum class Verdict : std::uint8_t { kClean, kFindings, kInconclusive };
constexpr auto names_of(Verdict /*unused*/) {
  return std::array{"clean", "findings", "inconclusive"};
}

struct ValuePair {
  std::optional<double> oracle;
  std::optional<double> actual;  // none if the run never got there
};

struct StepSummary {
  int step = 0;
  ValuePair loss;
  ValuePair grad_norm;
  std::optional<double> loss_scale;
  bool skipped = false;  // for overflow
};

// Each holder's largest error in one tensor, as a share of the tolerance.
struct TensorErrors {
  std::string tensor;
  int step = 0;
  double worst = 0;
  Ranks ranks;
  std::vector<double> shares;
};

// How much one pass compared, so that "clean" can be weighed.
struct PassSummary {
  std::string name;  // "logic" or "precision"
  std::int64_t tensors = 0;
  std::int64_t calls = 0;
  double worst_error = 0;            // the largest error that passed, as a share of its tolerance
  std::vector<TensorErrors> errors;  // of the few tensors with the largest, worst first
};

struct Result {
  std::string name;
  std::string backend;
  int world_size = 0;
  bool expects_finding = false;
  std::vector<std::string> surprises;  // how the outcome differs from the scenario's `expect`
  std::vector<Finding> findings;       // the root cause first
  std::vector<StepSummary> steps;      // of the pass with the finding, or else the last pass
  std::vector<PassSummary> passes;
  std::vector<std::string> notes;
  bool has_gaps = false;  // in the evidence; the notes say which

  // For drawing, and only if asked for: of the launch that `findings` or `steps` end in.
  Axes mesh;
  Timeline timeline;  // the last calls, with like ranks folded
  Timeline trace;     // every call of every rank

  void add_gap(std::string_view note) {
    has_gaps = true;
    notes.emplace_back(note);
  }

  // A finding stands whatever else is unknown. Without one, a gap is never a pass.
  Verdict verdict() const {
    if (!findings.empty()) return Verdict::kFindings;
    return has_gaps ? Verdict::kInconclusive : Verdict::kClean;
  }
  bool as_expected() const {
    return surprises.empty() && (expects_finding || verdict() == Verdict::kClean);
  }
};

}  // namespace shardcheck
