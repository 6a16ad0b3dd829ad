#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/names.h"
#include "core/comm/rank.h"

namespace shardcheck {

enum class FindingKind : std::uint8_t {
  kDeadlock,
  kMismatch,
  kBadRank,
  kRace,
  kOrderHazard,
  kRankFailed,
  kDivergence,
  kReplicaDrift,
  kCoverage,
};
constexpr auto names_of(FindingKind /*unused*/) {
  return std::array{"deadlock",    "mismatch",   "bad_rank",      "race",    "order_hazard",
                    "rank_failed", "divergence", "replica_drift", "coverage"};
}

// One row of a finding's explanation.
struct Detail {
  std::string label;  // "ranks 0-1 (pp=0)", "cause"
  std::string text;
};

struct Finding {
  FindingKind kind = FindingKind::kDeadlock;
  std::optional<int> step;  // 0 is set-up
  std::string site;         // this and the next three are empty where they do not apply
  std::string op;
  std::string tensor;   // "loss", "grad_norm", "param.NAME", "grad.NAME", "state.NAME.KEY", ...
  std::string pass;     // "logic" or "precision"
  Ranks culprits;       // departed from what the others did
  Ranks suspects;       // the candidates, where the evidence cannot pick culprits
  Ranks waiting;        // merely stuck
  std::string message;  // one line that stands alone
  std::vector<Detail> details;
};

}  // namespace shardcheck
