// The pieces from which findings are worded.
#pragma once

#include <algorithm>
#include <string>

#include "check/calls/run_record.h"
#include "core/record/finding.h"

namespace shardcheck::calls {

// "ranks 0-1,4-5 (pp=0)"
std::string name_side(const RunRecord& run, const Ranks& ranks);

// `one` or `many`, to suit the number of ranks.
std::string_view agree(const Ranks& ranks, std::string_view one, std::string_view many);

// "at tp.reduce_output (layers.0, microbatch 1)"; empty if the label has no site.
std::string at_site(const History& history, const StoredLabel& label);

// " in step 2 at norm.reduce_pp", with the parts that are known.
std::string when(const Finding& finding);

// Sets the finding's step and site.
void locate(const RunRecord& run, GlobalRank rank, const StoredLabel& label, Finding& finding);

// "all_reduce(1 x fp32) on their pp groups, at norm.reduce_pp", of calls that are alike.
std::string describe_calls(const RunRecord& run, const Calls& calls);

std::string op_name(const RunRecord& run, CallRef call);

// "recv from pp=0", of calls with one op.
std::string name_calls(const RunRecord& run, const Calls& calls);

// Calls that one phrase can describe.
std::vector<Calls> alike_calls(const RunRecord& run, const Calls& calls);

// The row that lists the calls of a rank up to, and without, the one at `end`.
Detail last_calls(const RunRecord& run, GlobalRank rank, std::uint32_t end);

// Calls `add_row` for the first few of `sides`, and adds a row that counts the rest.
template <class Side, class AddRow>
void add_rows(const std::vector<Side>& sides, Finding& finding, AddRow add_row) {
  constexpr std::size_t kMostRows = 4;
  std::for_each_n(sides.begin(), std::min(sides.size(), kMostRows), add_row);
  if (sides.size() <= kMostRows) return;
  finding.details.push_back(
      {"...", "and " + std::to_string(sides.size() - kMostRows) + " more like these"});
}

// Sets the finding's waiting ranks: all that are stuck and not accused.
void find_waiting(const RunRecord& run, Finding& finding);

// Adds a row for the waiting ranks that are not among `described`.
void add_stuck_row(const RunRecord& run, const Ranks& described, Finding& finding);

}  // namespace shardcheck::calls
