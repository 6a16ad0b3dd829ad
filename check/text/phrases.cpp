#include "check/text/phrases.h"

#include <fmt/core.h>

#include <algorithm>

#include "check/calls/wait_graph.h"

namespace shardcheck::calls {
namespace {

std::string name_peers(const RunRecord& run, const Calls& calls) {
  Ranks peers;
  for (const CallRef call : calls) peers.push_back(run.signature(call).peer);
  peers = sorted_set(std::move(peers));
  const bool in_world = peers.front().value >= 0 && peers.back() <= run.ranks().back();
  if (in_world && peers.size() > 1) {
    std::string shared = shared_coordinates(run.facts().axes, peers);
    if (!shared.empty()) return shared;
  }
  return name_ranks(peers);
}

std::string name_split(const RunRecord& run, CallRef call) {
  for (const GroupSplit& split : run.history(call.rank).splits) {
    if (static_cast<std::int64_t>(split.id()) != run.signature(call).count) continue;
    if (split.groups().size() != 1) return split.name();
    return fmt::format("{}: {}", split.name(), name_ranks(split.groups().front().members()));
  }
  return "unknown";
}

std::string arguments(const RunRecord& run, CallRef call) {
  const Signature& made = run.signature(call);
  if (made.op == Op::kBarrier) return "";
  if (made.op == Op::kCreateGroup) return fmt::format("({})", name_split(run, call));
  const bool plain = made.reduce_op == ReduceOp::kSum;
  return fmt::format("({} x {}{}{})", made.count, name_of(made.dtype), plain ? "" : ", ",
                     plain ? "" : name_of(made.reduce_op));
}

std::string with_arguments(const RunRecord& run, CallRef call) {
  if (!run.description(call).empty()) return std::string(run.description(call));
  return fmt::format("{}{}", name_of(run.signature(call).op), arguments(run, call));
}

std::string direction(const RunRecord& run, const Calls& calls) {
  const Op op = run.signature(calls.front()).op;
  if (!has_root(op) && !is_transfer(op)) return "";
  if (run.is_partial() && run.signature(calls.front()).peer == kUnknownRoot) return "";
  const bool towards = op == Op::kSend || op == Op::kReduce;
  return fmt::format(" {} {}", towards ? "to" : "from", name_peers(run, calls));
}

std::string on_groups(const RunRecord& run, const Calls& calls) {
  if (run.signature(calls.front()).op == Op::kCreateGroup) return "";
  const Group& group = run.group(calls.front());
  if (std::any_of(calls.begin(), calls.end(), [&](CallRef c) { return run.group(c) != group; })) {
    return fmt::format(" on their {} groups", group.name());
  }
  if (group.name() == "world") return " on the world group";
  return fmt::format(" on group {} [{}]", group.name(), format_ranks(group.members()));
}

}  // namespace

std::string name_side(const RunRecord& run, const Ranks& ranks) {
  const std::string shared = shared_coordinates(run.facts().axes, ranks);
  return shared.empty() ? name_ranks(ranks) : fmt::format("{} ({})", name_ranks(ranks), shared);
}

std::string_view agree(const Ranks& ranks, std::string_view one, std::string_view many) {
  return ranks.size() == 1 ? one : many;
}

std::string at_site(const History& history, const StoredLabel& label) {
  if (label.site == 0) return "";
  std::string about = history.strings[label.subject];
  if (label.microbatch >= 0) {
    about += fmt::format("{}microbatch {}", about.empty() ? "" : ", ", label.microbatch);
  }
  return "at " + history.strings[label.site] + (about.empty() ? "" : " (" + about + ")");
}

std::string when(const Finding& finding) {
  std::string text;
  if (finding.step)
    text = *finding.step == 0 ? " in set-up" : fmt::format(" in step {}", *finding.step);
  return finding.site.empty() ? text : text + " at " + finding.site;
}

void locate(const RunRecord& run, GlobalRank rank, const StoredLabel& label, Finding& finding) {
  finding.site = run.history(rank).strings[label.site];
  const SiteFacts* site = run.site_of(run.key(rank, label));
  if (site != nullptr) finding.site_title = site->phase;
  if (label.step > 0 || site != nullptr) finding.step = label.step;
}

std::string describe_calls(const RunRecord& run, const Calls& calls) {
  const CallRef first = calls.front();
  StoredLabel label = run.event(first).label;
  for (const CallRef call : calls) {
    if (run.key(call).subject != run.key(first).subject) label.subject = 0;
    if (run.key(call).microbatch != run.key(first).microbatch) label.microbatch = -1;
  }
  if (run.is_partial()) label.subject = 0;
  const std::string site = at_site(run.history(first.rank), label);
  return fmt::format("{}{}{}{}{}", with_arguments(run, first), direction(run, calls),
                     on_groups(run, calls), site.empty() ? "" : ", ", site);
}

std::string op_name(const RunRecord& run, CallRef call) {
  const std::string_view told = run.description(call);
  return std::string(told.empty() ? name_of(run.signature(call).op)
                                  : told.substr(0, told.find('(')));
}

std::string name_calls(const RunRecord& run, const Calls& calls) {
  const Op op = run.signature(calls.front()).op;
  return op_name(run, calls.front()) +
         (is_transfer(op) ? direction(run, calls) : on_groups(run, calls));
}

std::vector<Calls> alike_calls(const RunRecord& run, const Calls& calls) {
  return classes_by(calls, [&](CallRef call) {
    Signature signature = run.signature(call);
    // Roots are alike if they have the same place in their groups.
    const auto root = run.group(call).rank_of(signature.peer);
    signature.peer = {has_root(signature.op) && root ? root->value : 0};
    return std::tuple{
        signature,          std::string_view(run.group(call).name()), run.step(call),
        run.key(call).site, EventState{run.event(call).state},        run.description(call)};
  });
}

Detail last_calls(const RunRecord& run, GlobalRank rank, std::uint32_t end) {
  constexpr int kShown = 3;
  std::string text;
  int shown = 0;
  for (CallRef call{rank, end}; call.index > 0 && shown < kShown;) {
    --call.index;
    if (run.group(call).size() == 1 && run.event(call).state == EventState::kLocal) continue;
    const std::string& site = run.site(call);
    const std::string name = site.empty() || run.is_partial()
                                 ? with_arguments(run, call) + direction(run, {call})
                                 : site;
    text = shown++ == 0 ? name : fmt::format("{}, {}", name, text);
  }
  return {fmt::format("last calls of rank {}", rank.value), text.empty() ? "none" : text};
}

void find_waiting(const RunRecord& run, Finding& finding) {
  for (const GlobalRank rank : run.ranks()) {
    const History& history = run.history(rank);
    const bool accused = contains(finding.culprits, rank) || contains(finding.suspects, rank);
    const bool stuck = run.is_partial() ? blocking_call(run, rank).has_value()
                                        : history.ending != Ending::kFailed && !history.finished();
    if (!accused && stuck) finding.waiting.push_back(rank);
  }
}

void add_stuck_row(const RunRecord& run, const Ranks& described, Finding& finding) {
  const Ranks rest = without(finding.waiting, described);
  if (rest.empty()) return;
  finding.details.push_back(
      {name_side(run, rest), fmt::format("{} only stuck as a result", agree(rest, "is", "are"))});
}

}  // namespace shardcheck::calls
