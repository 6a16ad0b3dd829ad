// The best scenario so far, and the test that a smaller one must pass to replace it.
#pragma once

#include <functional>
#include <unordered_set>
#include <vector>

#include "base/json.h"
#include "frontends/scenario/shrink/shrink.h"

namespace shardcheck::shrink {

class Search {
 public:
  Search(Json document, CheckedScenario original, RunOptions options);

  // These change whenever `attempt` succeeds.
  const Json& document() const { return document_; }
  const CheckedScenario& best() const { return best_; }
  const Finding& finding() const { return best_.result.findings.front(); }

  int cuts() const { return cuts_; }
  int runs() const { return runs_; }

  // Keeps the scenario in `text` if it is valid, smaller, and has the same finding.
  bool attempt(const std::string& text);

 private:
  Json document_;
  CheckedScenario best_;
  RunOptions options_;
  std::vector<std::int64_t> bulk_;
  std::unordered_set<std::size_t> tried_;  // hashes of texts
  int cuts_ = 0;
  int runs_ = 0;
};

// Offers `drop` ranges [begin, end) of `count` items: all of them, then halves, down to single
// ones. It returns whether it dropped the range.
void drop_in_ranges(int count, const std::function<bool(int begin, int end)>& drop);

// One round of every cut.
void cut_job(Search& search);
void cut_program(Search& search);

}  // namespace shardcheck::shrink
