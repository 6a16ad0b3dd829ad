// Whether a rank's latest calls follow the pattern of its own earlier steps.
#pragma once

#include <map>
#include <vector>

#include "check/calls/run_record.h"

namespace shardcheck::calls {

enum class Pattern : std::uint8_t {
  kUnknown,
  kKept,
  kBroke,
  kTurned,  // to a kind of call or a line that is new to it, as any rank may when a loop ends
};

// Those that left their pattern while others kept theirs. Any rank turns to new calls when its loop
// ends, so those that turned count only if they `are_few` beside those that kept it.
template <class AreFew>
Ranks breakers_among(std::map<Pattern, Ranks>& ranks, AreFew are_few) {
  const std::size_t kept = ranks[Pattern::kKept].size();
  if (kept == 0) return {};
  if (!ranks[Pattern::kBroke].empty()) return ranks[Pattern::kBroke];
  return are_few(ranks[Pattern::kTurned].size(), kept) ? ranks[Pattern::kTurned] : Ranks{};
}

// A call, in a form that ranks with like roles share.
struct Token {
  int group = 0;
  Signature signature;
  std::uint32_t site = 0;  // unless sites are declared
  auto operator<=>(const Token&) const = default;
};
using Tokens = std::vector<Token>;

class StepPatterns {
 public:
  explicit StepPatterns(const RunRecord& run) : run_(run) {}

  // `step` is the one in question, or 0 if calls are not labelled.
  Pattern of(GlobalRank rank, int step);
  // Those of `ranks` that left their pattern while others kept theirs.
  Ranks breakers(const Ranks& ranks, int step);

 private:
  const RunRecord& run_;
  std::map<std::pair<Tokens, bool>, Pattern> known_;  // by calls, and whether the rank ended
};

}  // namespace shardcheck::calls
