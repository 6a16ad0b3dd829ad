#include "check/text/hang_wording.h"

#include <fmt/core.h>

#include <algorithm>

#include "check/calls/wait_graph.h"
#include "check/text/partial_wording.h"
#include "check/text/phrases.h"

namespace shardcheck::calls {
namespace {

constexpr std::int64_t kNcclBufferBytes = 4 << 20;  // NCCL_BUFFSIZE's default

class Wording {
 public:
  Wording(const RunRecord& run, const Diagnosis& diagnosis)
      : run_(run), diagnosis_(diagnosis), blame_(diagnosis.blame) {
    for (const Match& match : diagnosis.matches) {
      append(present_, match.present);
      append(absent_, match.absent);
    }
    std::sort(present_.begin(), present_.end());
    absent_ = without(sorted_set(absent_), ranks_of(present_));
  }

  Finding finding() && {
    finding_ = {.kind = diagnosis_.kind, .culprits = blame_.culprits, .suspects = blame_.suspects};
    name_the_call();
    find_waiting(run_, finding_);
    add_call_rows();
    add_absent_rows();
    add_stuck_row(run_, sorted_set(described_), finding_);
    if (!run_.is_partial()) add_last_calls();
    add_piece_row();
    add_root_row();
    add_subject_row();
    add_buffering_row();
    if (run_.is_partial()) append(finding_.details, record_rows(run_, diagnosis_));
    finding_.details.push_back({"cause", cause()});
    finding_.message = message();
    return std::move(finding_);
  }

 private:
  // A transfer that was left out is named by the missing half.
  void name_the_call() {
    locate(run_, blame_.call.rank, run_.event(blame_.call).label, finding_);
    Op op = run_.signature(blame_.call).op;
    if (run_.is_declared() && blame_.reason == Reason::kWentPast && is_transfer(op)) {
      op = op == Op::kSend ? Op::kRecv : Op::kSend;
      const SiteFacts& site = *run_.site_of(run_.key(blame_.call));
      if (!site.other_half.empty())
        finding_.site = finding_.site == site.name ? site.other_half : site.name;
    }
    finding_.op = run_.is_partial() ? op_name(run_, blame_.call) : name_of(op);
  }

  // Outside the engine, a culprit may wait in the same call as others, far from the one that it
  // left.
  std::vector<Calls> sides_of(Calls calls) const {
    if (run_.is_declared()) return alike_calls(run_, calls);
    std::stable_partition(calls.begin(), calls.end(),
                          [&](CallRef call) { return call == blame_.call; });
    const auto is_culprit = [&](CallRef call) { return contains(blame_.culprits, call.rank); };
    std::vector<Calls> sides;
    for (const Calls& part : classes_by(calls, is_culprit)) append(sides, alike_calls(run_, part));
    return sides;
  }

  void add_call_rows() {
    std::vector<Calls> classes = sides_of(present_);
    const auto is_innocent = [&](const Calls& calls) {
      return !contains(blame_.culprits, calls.front().rank);
    };
    const auto accused = std::stable_partition(classes.begin(), classes.end(), is_innocent);
    const auto add_row = [&](const Calls& calls) {
      const Ranks ranks = ranks_of(calls);
      const CallRef first = calls.front();
      const bool waits = run_.event(first).state == EventState::kPending;
      std::string text = fmt::format("{} {}", waits ? agree(ranks, "waits in", "wait in") : "ran",
                                     describe_calls(run_, calls));
      if (run_.step(first) > finding_.step.value_or(0)) {
        text += fmt::format(" of step {}", run_.step(first));
      }
      if (run_.is_queued(first)) text += ", queued behind an earlier call";
      finding_.details.push_back({name_side(run_, ranks), text});
    };
    add_rows(std::vector(classes.begin(), accused), finding_, add_row);
    add_rows(std::vector(accused, classes.end()), finding_, add_row);
    append(described_, ranks_of(present_));
  }

  void add_absent_rows() {
    Ranks accused = blame_.culprits.empty() ? blame_.suspects : blame_.culprits;
    accused = without(accused, ranks_of(present_));
    // If those that made the call are to blame, say where the others went.
    const Ranks& shown = accused.empty() ? absent_ : accused;
    const auto classes = classes_by(shown, [&](GlobalRank rank) {
      const auto call = blocking_call(run_, rank);
      return std::tuple{run_.history(rank).ending, call ? run_.step(*call) : 0,
                        call ? run_.key(*call).site : 0,
                        call ? std::optional(run_.signature(*call).op) : std::nullopt,
                        call ? std::string_view(run_.group(*call).name()) : ""};
    });
    const bool elsewhere = blame_.reason == Reason::kRegrouped;
    add_rows(classes, finding_, [&](const Ranks& ranks) {
      finding_.details.push_back(
          {name_side(run_, ranks),
           fmt::format("never made that call{}: {} {}", elsewhere ? " on that group" : "",
                       agree(ranks, "it", "they"), whereabouts(ranks))});
    });
    append(described_, shown);
    absent_ = shown;
  }

  std::string whereabouts(const Ranks& ranks) const {
    const History& history = run_.history(ranks.front());
    if (history.ending == Ending::kFailed) return "failed later: " + history.failure;
    if (history.ending == Ending::kReturned) return "ran to the end and exited";
    Calls calls;
    for (const GlobalRank rank : ranks) {
      if (const auto call = blocking_call(run_, rank)) calls.push_back(*call);
    }
    if (calls.empty()) return "stopped outside any call";
    const CallRef first = calls.front();
    const std::string waits =
        fmt::format("{} in {}", agree(ranks, "waits", "wait"), name_calls(run_, calls));
    if (run_.step(first) > run_.step(blame_.call)) {
      return fmt::format("went on to step {} and {}", run_.step(first), waits);
    }
    return run_.site(first).empty() ? waits : fmt::format("{}, at {}", waits, run_.site(first));
  }

  // Of the first rank of each side.
  void add_last_calls() {
    const Match& match = diagnosis_.matches.front();
    std::map<GlobalRank, std::uint32_t> ends;
    std::vector<Calls> sides = sides_of(present_);
    const auto is_accused = [&](const Calls& side) {
      return contains(blame_.culprits, side.front().rank);
    };
    // The culprits come second, after the call that the finding is named for.
    if (!run_.is_declared()) std::stable_partition(sides.begin() + 1, sides.end(), is_accused);
    for (const Calls& side : std::span(sides).first(std::min<std::size_t>(sides.size(), 2))) {
      ends[side.front().rank] = side.front().index + 1;
    }
    const Ranks& missing = absent_.empty() ? match.absent : absent_;
    if (!missing.empty()) ends.try_emplace(missing.front(), run_.call_count(missing.front()));
    for (const auto& [rank, end] : ends) finding_.details.push_back(last_calls(run_, rank, end));
  }

  void add_piece_row() {
    const Calls& calls = diagnosis_.matches.front().present;
    const auto is_exchange = [&](CallRef call) { return run_.signature(call).op == Op::kAllToAll; };
    if (!std::all_of(calls.begin(), calls.end(), is_exchange)) return;
    const auto pairs = mismatched_pairs(run_, calls);
    if (pairs.empty()) return;
    const auto& [sender, receiver] = pairs.front();
    const auto member = [&](CallRef call) { return run_.group(call).rank_of(call.rank)->value; };
    const std::string more =
        pairs.size() > 1 ? fmt::format(" ({} pairs disagree)", pairs.size()) : "";
    finding_.details.push_back(
        {"pieces",
         fmt::format("rank {} sends {} elements to rank {}, which expects {}{}", sender.rank.value,
                     run_.pieces(sender).to(member(receiver)), receiver.rank.value,
                     run_.pieces(receiver).from(member(sender)), more)});
  }

  // One side's root, read as a group rank, may be the other side's.
  void add_root_row() {
    for (const Match& match : diagnosis_.matches) {
      const Group& group = *match.stream->group;
      std::map<GlobalRank, GlobalRank> caller_of_root;
      for (const CallRef call : match.present) {
        const Signature& made = run_.signature(call);
        if (has_root(made.op)) caller_of_root.try_emplace(made.peer, call.rank);
      }
      for (const auto& [root, caller] : caller_of_root) {
        if (root.value < 0 || root.value >= group.size()) continue;
        const GlobalRank meant = group.member({root.value});
        if (meant == root || !caller_of_root.contains(meant)) continue;
        hint_ = fmt::format(
            "rank {} may have passed a group rank where a global rank is due: group rank {} is "
            "global rank {}, the root that rank {} names",
            caller.value, root.value, meant.value, caller_of_root.at(meant).value);
        return finding_.details.push_back({"numbering", hint_});
      }
    }
  }

  // Calls that look alike in every other way may be about different tensors.
  void add_subject_row() {
    const Calls& calls = diagnosis_.matches.front().present;
    const auto sides = classes_by(calls, [&](CallRef call) { return run_.key(call).subject; });
    if (!run_.is_declared() || sides.size() < 2 || alike_calls(run_, calls).size() > 1) return;
    const auto passes = [&](const Calls& side) {
      const Ranks ranks = ranks_of(side);
      return fmt::format("{} {} {}", name_ranks(ranks), agree(ranks, "passes", "pass"),
                         run_.history(side[0].rank).strings[run_.event(side[0]).label.subject]);
    };
    hint_ = fmt::format("{} where {}", passes(sides[0]), passes(sides[1]));
    finding_.details.push_back({"tensors", hint_});
  }

  void add_buffering_row() {
    const auto is_small_send = [&](CallRef call) {
      const Signature& made = run_.signature(call);
      return made.op == Op::kSend && !run_.is_queued(call) &&
             made.count * static_cast<std::int64_t>(size_of(made.dtype)) <= kNcclBufferBytes;
    };
    if (finding_.kind != FindingKind::kDeadlock || run_.is_partial()) return;
    if (std::none_of(present_.begin(), present_.end(), is_small_send)) return;
    hint_ = "NCCL's buffering of small sends could hide this";
    finding_.details.push_back(
        {"buffering", hint_ + ", until the message grows or the transport changes"});
  }

  // A noun in the singular, as the ranks' notes need.
  std::string one_culprit() const {
    const Ranks& culprits = blame_.culprits;
    const int stage = run_.stage_of(culprits.front());
    const auto in_stage = [&](GlobalRank rank) { return run_.stage_of(rank) == stage; };
    if (culprits != run_.ranks() && std::ranges::all_of(culprits, in_stage) &&
        std::ranges::count_if(run_.ranks(), in_stage) == std::ssize(culprits)) {
      return fmt::format("pipeline stage {}", stage);
    }
    return (culprits.size() == 1 ? "" : "each of ") + name_ranks(culprits);
  }

  // The notes that all culprits share and that set them apart, each followed by " and ".
  std::string telling_facts() const {
    std::string facts;
    for (const std::string& fact : run_.history(blame_.culprits.front()).notes) {
      const auto noted = [&](GlobalRank rank) {
        const std::vector<std::string>& notes = run_.history(rank).notes;
        return std::find(notes.begin(), notes.end(), fact) != notes.end();
      };
      if (std::all_of(blame_.culprits.begin(), blame_.culprits.end(), noted) &&
          !std::all_of(run_.ranks().begin(), run_.ranks().end(), noted)) {
        facts += fact + " and ";
      }
    }
    return facts;
  }

  std::string deed() const {
    const std::string call = finding_.site.empty() ? "the " + finding_.op : finding_.site;
    switch (blame_.reason) {
      case Reason::kRegrouped:
        return fmt::format("ran {} on the wrong group, {}", call, run_.group(blame_.call).name());
      case Reason::kMisaddressed:
        return fmt::format("ran {} with the wrong peer", call);
      case Reason::kMisplaced:
        return fmt::format("ran {} inside the microbatch loop", call);
      case Reason::kRepeated:
        return fmt::format("ran {} twice", call);
      case Reason::kWentPast:
        return "left out " + call;
      case Reason::kBrokePattern:
        return "departed from the pattern of earlier steps, which the others kept";
      default:
        return "departed from what most of the others did";
    }
  }

  std::string cause() const {
    if (!blame_.culprits.empty()) {
      return fmt::format("{} {}{}", one_culprit(), telling_facts(), deed());
    }
    if (blame_.reason == Reason::kSkippedOrExtra) {
      return "either one side left this call out, or the other made a call too many";
    }
    return blame_.reason == Reason::kRegrouped
               ? "the two sides made this call on different groups; nothing shows which is right"
               : "no label, earlier step or majority shows which side is wrong";
  }

  std::string message() const {
    std::string text;
    const bool mismatch = finding_.kind == FindingKind::kMismatch;
    const std::vector<Calls> sides =
        sides_of(mismatch ? diagnosis_.matches.front().present : present_);
    for (const Calls& side : std::span(sides).first(std::min<std::size_t>(sides.size(), 2))) {
      const Ranks ranks = ranks_of(side);
      text += fmt::format(
          "{}{} {} {}", text.empty() ? "" : " while ", name_ranks(ranks),
          mismatch ? agree(ranks, "calls", "call") : agree(ranks, "waits in", "wait in"),
          describe_calls(run_, side));
    }
    const std::string verdict =
        blame_.culprits.empty()
            ? fmt::format("the evidence cannot choose among {}", name_ranks(blame_.suspects))
            : fmt::format("{} {}", name_side(run_, blame_.culprits), deed());
    return fmt::format("{}{}: {}; {}{}{}", name_of(finding_.kind), when({.step = finding_.step}),
                       text, verdict, hint_.empty() ? "" : "; ", hint_);
  }

  const RunRecord& run_;
  const Diagnosis& diagnosis_;
  const Blame& blame_;
  Calls present_;
  Ranks absent_;
  Ranks described_;
  std::string hint_;
  Finding finding_;
};

}  // namespace

Finding word(const RunRecord& run, const Diagnosis& diagnosis) {
  return Wording(run, diagnosis).finding();
}

}  // namespace shardcheck::calls
