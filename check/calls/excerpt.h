// The calls around a finding in partial histories, as whole histories that a simulator can rerun.
#pragma once

#include <span>
#include <vector>

#include "core/record/finding.h"
#include "core/record/history.h"

namespace shardcheck {

enum class Excerpt : std::uint8_t {
  kWithLeadUp,  // the finished calls before it too, if they are few and every member has them
  kAlone,
  kMarked,  // alone, with the culprits' calls in step 2 in place of the pattern that they left
};

// `histories` have been through `explain_partial_histories`, which gave `finding`.
std::vector<History> excerpt_of(std::span<const History> histories, const Finding& finding,
                                Excerpt kind);

}  // namespace shardcheck
