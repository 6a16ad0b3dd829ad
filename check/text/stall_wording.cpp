// The words for a real job that is stuck although no program is shown to be wrong.
#include <fmt/core.h>

#include "check/text/phrases.h"

namespace shardcheck::calls {
namespace {

std::string numbered(const Axes& axes, const Side& side) {
  return describe(axes, side) +
         (side.position ? fmt::format(" (collective {} of the group)", *side.position + 1) : "");
}

std::string conduct_of(const Axes& axes, const Stall::Culprit& culprit) {
  if (!culprit.call) return "had no call unfinished, and made no more";
  if (culprit.overtaken > 0) {
    return fmt::format(
        "never finished {} queued call{} that other members did finish, starting with {}",
        culprit.overtaken, culprit.overtaken == 1 ? "" : "s", numbered(axes, *culprit.call));
  }
  const std::string call = describe(axes, *culprit.call);
  return culprit.never_began ? "queued " + call + ", but its device never began it"
                             : "made no call after " + call;
}

std::string why_unseen(const Ranks& suspects, const Ranks& unrecorded) {
  std::string text;
  if (!unrecorded.empty()) {
    text = fmt::format("the waits may lead to {}, but without a full record that is no proof",
                       name_ranks(unrecorded));
  }
  if (suspects == unrecorded) return text;
  return fmt::format(
      "{}{}the waits lead out of the record, to a member or a call that it does not show", text,
      text.empty() ? "" : "; otherwise ");
}

std::string cause_of(const Finding& finding, const Stall& stall) {
  const std::string culprits = finding.culprits.empty() ? "" : name_ranks(finding.culprits);
  switch (stall.reason) {
    case Reason::kStalled:
      return culprits + " stalled with calls queued: look for a GPU fault or a stuck kernel there";
    case Reason::kStopped:
      return culprits + " stopped making calls: look for an exit, a crash or a host that is stuck";
    case Reason::kUnseen:
      return why_unseen(finding.suspects, stall.unrecorded);
    default:
      return "every member made the call and they agree, so look for a stalled GPU or network "
             "among them, or for roots, reduce ops or split sizes that differ";
  }
}

}  // namespace

Wording word(const Finding& finding, const Stall& stall) {
  Rows rows;
  const auto conduct = [&](const Stall::Culprit& one) { return conduct_of(finding.axes, one); };
  add_rows(classes_by(stall.culprits, conduct), rows, [&](const auto& alike) {
    Ranks ranks;
    for (const Stall::Culprit& culprit : alike) ranks.push_back(culprit.rank);
    return Detail{name_ranks(ranks), conduct(alike.front())};
  });
  Ranks described;
  const auto waits = [&](const Side& side) {
    append(described, side.ranks);
    return Detail{name_ranks(side.ranks),
                  agree(side.ranks, "wait") + " in " + numbered(finding.axes, side)};
  };
  add_rows(stall.waiting, rows, waits);
  add_stuck_row(finding, described, rows);
  add_stack_row(stall.call, rows);
  if (!finding.suspects.empty()) rows.push_back({"suspects", name_ranks(finding.suspects)});
  rows.push_back({"cause", cause_of(finding, stall)});
  const Detail first = waits(stall.waiting.front());
  return {fmt::format("{} {}; {}", first.label, first.text, rows.back().text), rows};
}

}  // namespace shardcheck::calls
