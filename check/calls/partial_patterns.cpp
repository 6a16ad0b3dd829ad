#include "check/calls/partial_patterns.h"

#include <algorithm>

#include "check/calls/wait_graph.h"

namespace shardcheck::calls {
namespace {

constexpr std::size_t kFewestMatches = 2;
constexpr std::size_t kMostRoundsSince = 2;

// Equal calls get equal numbers, in order of first use, so ranks with like roles get like lists.
std::vector<int> tokens_of(const RunRecord& run, CallRef first, CallRef last, bool with_counts) {
  std::map<std::tuple<int, Signature, std::uint32_t, std::uint32_t>, int> numbers;
  std::vector<int> tokens;
  for (CallRef call = first; call <= last; ++call.index) {
    const Event& event = run.event(call);
    Signature signature = event.signature;
    const bool counted = with_counts && signature.op != Op::kAllToAll;
    if (!counted) signature.count = 0;
    const std::uint32_t subject = counted ? event.label.subject : 0;
    tokens.push_back(
        numbers.try_emplace({event.group, signature, event.label.site, subject}, numbers.size())
            .first->second);
  }
  return tokens;
}

// A round must repeat, and lately; half of one will do if the record has lost what came before. It
// must also span most of the calls before its end, or it is an inner loop such as that over layers.
bool is_telling(const Repeat& repeat, std::size_t size, bool lost_calls) {
  const bool cut_off = lost_calls && repeat.matches + repeat.period == repeat.end;
  return repeat.matches >= kFewestMatches && (cut_off ? 2 : 1) * repeat.matches >= repeat.period &&
         repeat.end + kMostRoundsSince * repeat.period >= size &&
         2 * (repeat.matches + repeat.period) > repeat.end;
}

}  // namespace

bool lost_calls(const RunRecord& run, GlobalRank rank) {
  std::int64_t made = 0;
  for (const Partial::GroupFacts& group : run.partial(rank).groups) made += group.reached;
  const auto is_collective = [&](CallRef call) { return !is_transfer(run.signature(call).op); };
  const int on_record = run.count_calls({rank, run.call_count(rank)}, is_collective);
  return made > on_record || !run.is_current(rank);
}

Conduct PartialPatterns::up_to(CallRef last) {
  const CallRef first{last.rank, last.index - std::min(last.index, kLatestCalls - 1)};
  const bool lost = lost_calls(run_, last.rank);
  // Where sizes follow the data, only the kinds of call repeat.
  for (const bool with_counts : {true, false}) {
    const std::vector<int> tokens = tokens_of(run_, first, last, with_counts);
    const auto telling = [&](const Repeat& one) { return is_telling(one, tokens.size(), lost); };
    const auto [entry, added] = known_.try_emplace({tokens, lost});
    Repeat& repeat = entry->second;
    if (added) repeat = longest_repeat(tokens, &Repeat::matches, telling);
    if (repeat.matches == 0) continue;
    if (repeat.end == tokens.size()) return {Pattern::kKept};
    const CallRef made{last.rank, static_cast<std::uint32_t>(first.index + repeat.end)};
    const CallRef due{last.rank, static_cast<std::uint32_t>(made.index - repeat.period)};
    const auto round = std::span(tokens).subspan(repeat.end - repeat.period, repeat.period);
    const bool familiar = std::ranges::find(round, tokens[repeat.end]) != round.end();
    const bool only_arguments = run_.group(made) == run_.group(due) &&
                                run_.signature(made).op == run_.signature(due).op &&
                                run_.site(made) == run_.site(due) && repeat.period > 1;
    return {familiar || only_arguments ? Pattern::kBroke : Pattern::kTurned, made, due};
  }
  return {};
}

Ranks PartialPatterns::breakers(const Calls& calls, const std::set<std::uint64_t>& groups) {
  std::map<GlobalRank, CallRef> latest;
  for (const CallRef call : calls) latest[call.rank] = std::max(latest[call.rank], call);
  const auto concerns = [&](CallRef call) {
    return groups.empty() || groups.contains(run_.group(call).id());
  };
  std::map<Pattern, Ranks> by_pattern;
  for (const auto& [rank, call] : latest) {
    const Conduct conduct = up_to(call);
    if (!conduct.left_pattern() || concerns(conduct.made) || concerns(conduct.due)) {
      by_pattern[conduct.pattern].push_back(rank);
    }
  }
  const auto keeps = [&](CallRef stuck) { return up_to(stuck).pattern == Pattern::kKept; };
  return breakers_among(by_pattern, [&](std::size_t turned, std::size_t kept) {
    return turned < kept || turned < filtered(blocking_calls(run_, run_.ranks()), keeps).size();
  });
}

}  // namespace shardcheck::calls
