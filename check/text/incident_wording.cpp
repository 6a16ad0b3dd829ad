// The words for findings about calls that are not hangs.
#include <fmt/core.h>

#include "check/text/phrases.h"

namespace shardcheck::calls {
namespace {

// " in step 2 at norm.reduce_pp", with the parts that are known.
std::string when(const Finding& finding) {
  return in_step(finding) + at_site(" ", {.site = finding.site});
}

bool is_outsider(const Side& side) { return !side.group.rank_of(side.ranks.front()); }

bool is_group_rank(const Side& side) {
  const int number = side.signature.peer.value;
  return !is_outsider(side) && number >= 0 && number < side.group.size();
}

std::string describe_bad_rank(const Side& side) {
  const Signature& made = side.signature;
  const std::string called = fmt::format("called {} on {}", side.op(), name_group(side.group));
  if (is_outsider(side)) return called + " without being in it";
  std::string text = fmt::format("{} with {} {}, which is not in it", called,
                                 has_root(made.op) ? "root" : "peer", made.peer.value);
  if (!is_group_rank(side)) return text;
  return fmt::format("{}; group rank {} is global rank {}", text, made.peer.value,
                     side.group.member({made.peer.value}).value);
}

std::string describe_briefly(const std::optional<Side>& call) {
  if (!call) return "none: it had returned";
  return fmt::format("{}({} x {}) on {}{}", call->op(), call->signature.count,
                     name_of(call->signature.dtype), call->group.name(),
                     at_site(" ", {.site = call->spot.site}));
}

}  // namespace

Wording word(const Finding& finding, const BadRank& bad) {
  Rows rows;
  add_rows(bad.sides, rows, [&](const Side& side) {
    return Detail{name_side(finding.axes, side.ranks), describe_bad_rank(side)};
  });
  add_stuck_row(finding, {}, rows);
  rows.push_back(last_calls_row(bad.last_calls));
  const Side& first = bad.sides.front();
  std::string message =
      fmt::format("bad rank{}: {} {}", when(finding), name_ranks(first.ranks), rows[0].text);
  if (is_group_rank(first)) {
    rows.push_back({"cause", "a group rank was passed where a global rank is due"});
    message += ": " + rows.back().text;
  }
  return {message, rows};
}

Wording word(const Finding& finding, const Failure& failure) {
  Rows rows;
  add_rows(failure.thrown, rows, [&](const Failure::Thrown& thrown) {
    return Detail{name_side(finding.axes, thrown.ranks),
                  fmt::format("failed{}: {}", at_site(" ", thrown.spot), thrown.what)};
  });
  add_stuck_row(finding, {}, rows);
  rows.push_back(last_calls_row(failure.last_calls));
  const std::string& what = failure.thrown.front().what;
  return {fmt::format("{} failed{}: {}", name_side(finding.axes, finding.culprits), when(finding),
                      what.substr(0, what.find('\n'))),
          rows};
}

Wording word(const Finding& finding, const EarlyAccess& race) {
  const std::string side = name_side(finding.axes, finding.culprits);
  const std::string started = describe(finding.axes, race.started);
  const std::string_view touched = race.access == Access::kRead ? "read" : "wrote";
  std::string where = at_site(" ", race.touched_at);
  if (race.touched_at.step > race.started.spot.step)
    where += fmt::format(" in step {}", race.touched_at.step);
  return {fmt::format("race{}: {} {} a buffer{} before waiting for its {}", in_step(finding), side,
                      touched, where, started),
          {{side, "started " + started},
           {"cause", fmt::format("{} {} its buffer{} before waiting for it",
                                 name_ranks(finding.culprits), touched, where)}}};
}

Wording word(const Finding& finding, const OrderHazard& hazard) {
  constexpr std::size_t kMostRows = 6;
  Rows rows;
  for (const auto& [first, second] : hazard.cycle) {
    if (rows.size() == kMostRows) break;
    rows.push_back({name_side(finding.axes, first.ranks),
                    fmt::format("launched {} before {}", describe(finding.axes, first),
                                describe(finding.axes, second))});
  }
  rows.push_back(
      {"cause", fmt::format("groups that share a GPU need one launch order; NCCL may hang here{}",
                            hazard.partial ? "" : " although this run went on")});
  return {fmt::format("order hazard{}: {} {}, but {} {}", in_step(finding), rows[0].label,
                      rows[0].text, rows[1].label, rows[1].text),
          rows};
}

Wording word(const Finding& /*finding*/, const BackendDifference& difference) {
  const auto& [rank, index, backends, calls] = difference;
  const Rows rows{{backends[0], describe_briefly(calls[0])},
                  {backends[1], describe_briefly(calls[1])},
                  {"cause", fmt::format("call {} of rank {} differs between {} and {}", index + 1,
                                        rank.value, backends[0], backends[1])}};
  return {fmt::format("{}: {}, against {}", rows[2].text, rows[0].text, rows[1].text), rows};
}

}  // namespace shardcheck::calls
