// The words for what only a running script shows.
#include <fmt/format.h>

#include "base/spelling.h"
#include "check/text/phrases.h"

namespace shardcheck::calls {
namespace {

constexpr std::size_t kMostParameters = 6;

struct RuleText {
  const char* rule;
  const char* cure;
};

RuleText text_of(Rule rule) {
  switch (rule) {
    case Rule::kFirstUse:
      return {
          "a group's first collective blocks the host until every member has made one, even if it "
          "is asynchronous; without device_id, so does a batch among a few",
          "begin with a barrier on the group"};
    case Rule::kFirstTransfer:
      return {
          "the first transfer from one rank to another blocks both hosts until both have come to "
          "it, even as isend, irecv or part of a batch or an all_to_all",
          "put the transfers that need each other in one batch_isend_irecv, or begin with a small "
          "transfer each way, in which even ranks send first and odd ranks receive first"};
    case Rule::kLoneAgainstBatch:
      return {
          "without device_id, a lone send or receive uses another communicator than "
          "batch_isend_irecv, gather and scatter, and never pairs with them",
          "batch both sides of the transfer, or neither"};
    case Rule::kLoneInOrder:
      return {
          "lone sends and receives run one after another: with device_id all those of a group, and "
          "without it those between two ranks",
          "put the transfers that need each other in one batch_isend_irecv"};
    case Rule::kGroupNames:
      break;
  }
  return {
      "members meet under the group's name, which counts the groups that each has made, those of "
      "one rank too",
      "call new_group on every rank for every group, in one order and with the same ranks"};
}

std::string describe(const StreamRace::Use& use) {
  return fmt::format("{} it in {} on {}{}", use.access == Access::kRead ? "read" : "wrote", use.op,
                     use.stream, at_site(", ", use.spot));
}

std::string cure_of(const StreamRace& race) {
  if (race.freed_at) {
    return fmt::format("call record_stream on the tensor, or keep it until {} has waited for {}",
                       race.later.stream, race.earlier.stream);
  }
  if (race.on_host) return fmt::format("synchronize {} first", race.earlier.stream);
  return fmt::format("make {} wait for {} first", race.later.stream, race.earlier.stream);
}

std::string describe(const Circumstances::Slip& slip) {
  const Words places = transformed(slip.positions, [&](const Circumstances::Slip::Position& at) {
    return fmt::format("{} {} of {}", slip.counts_batches ? "batch" : "step", at.count,
                       name_ranks(at.ranks));
  });
  const std::string step = slip.spot.step > 0 ? fmt::format(" in step {}", slip.spot.step) : "";
  return fmt::format("the ranks first fell out of step{}{}, which paired {}", step,
                     at_site(" ", slip.spot), join(places, " with "));
}

std::string describe(const Circumstances::Unused& unused) {
  Words names = unused.parameters;
  if (names.size() > kMostParameters) {
    names.resize(kMostParameters);
    names.back() = fmt::format("and {} more", unused.parameters.size() - kMostParameters + 1);
  }
  return fmt::format("on {}, DDP got no gradient for {}", name_ranks(unused.ranks),
                     join(names, ", "));
}

}  // namespace

Wording word(const Finding& finding, const ConnectionWait& wait) {
  Rows rows{
      {name_ranks(wait.arrived),
       fmt::format("{} for the other members of {}, in {}{}", agree(wait.arrived, "wait"),
                   name_group(wait.group), finding.op, at_site(" ", {.site = finding.site}))}};
  add_rows(wait.absent, rows, [](const ConnectionWait::Absent& absent) {
    const std::string where = absent.site.empty()
                                  ? "ran to the end and exited"
                                  : agree(absent.ranks, "wait") + " at " + absent.site;
    return Detail{name_ranks(absent.ranks), "never joined it, and " + where};
  });
  const std::string cause = wait.absent.empty() ? "a group of other ranks has the same name"
                                                : rows[1].label + " " + rows[1].text;
  rows.push_back({"cause", wait.absent.empty() ? cause : "a communicator needs all its members"});
  return {fmt::format("deadlock: {} {}; {}", rows[0].label, rows[0].text, cause), rows};
}

Wording word(const Finding& finding, const StreamRace& race) {
  const std::string side = name_ranks(finding.culprits);
  Rows rows{{"first", describe(race.earlier)}};
  if (race.freed_at) rows.push_back({"then", "freed it" + at_site(" ", *race.freed_at)});
  rows.push_back({"then", (race.freed_at ? "gave its memory to a new tensor, and " : "") +
                              describe(race.later)});
  const Words deeds = transformed(rows, &Detail::text);
  rows.push_back(
      {"cause", fmt::format("nothing makes {} wait for {}, so on a GPU the two may overlap",
                            race.later.stream, race.earlier.stream)});
  rows.push_back({"cure", cure_of(race)});
  return {fmt::format("race{}: {} used a tensor on two streams with no wait between: {}",
                      in_step(finding), side, join(deeds, "; then ")),
          rows};
}

Wording word(const Finding& finding, const LayoutClash& clash) {
  Rows rows;
  for (const auto& [rank, op, spot, strides] : clash.uses) {
    rows.push_back(
        {name_ranks({rank}),
         fmt::format("called {} with shape [{}] and strides [{}]{}", name_of(op),
                     fmt::join(clash.shape, ", "), fmt::join(strides, ", "), at_site(", ", spot))});
  }
  rows.push_back({"cause", "NCCL moves raw memory, so the elements arrive in the wrong places"});
  rows.push_back({"cure", "make the tensors contiguous"});
  return {fmt::format("mismatch{}: {} {} while {} {}; {}", in_step(finding), rows[0].label,
                      rows[0].text, rows[1].label, rows[1].text, rows[2].text),
          rows};
}

void add_circumstances(const Circumstances& circumstances, Wording& wording) {
  const auto add = [&wording](const char* label, const std::string& text) {
    wording.details.push_back({label, text});
    wording.message += "; " + text;
  };
  if (circumstances.slip) add("out of step", describe(*circumstances.slip));
  if (!circumstances.unused.empty()) {
    add("unused", describe(circumstances.unused.front()));
    wording.details.push_back(
        {"cure", "use those parameters on every rank, or pass find_unused_parameters=True"});
  }
  for (const Rule rule : circumstances.rules) {
    add("rule", text_of(rule).rule);
    wording.details.push_back({"cure", text_of(rule).cure});
  }
}

}  // namespace shardcheck::calls
