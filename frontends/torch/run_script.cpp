#include "frontends/torch/run_script.h"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>

#include "base/errors.h"
#include "base/lists.h"
#include "check/calls/compare_calls.h"
#include "check/text/wording.h"
#include "frontends/torch/interrupt.h"
#include "frontends/torch/known_findings.h"
#include "frontends/torch/script_oracle.h"
#include "frontends/torch/session.h"

namespace shardcheck::torch {
namespace {

std::vector<SharedStack> current_stacks(ForkServer& server) {
  const Message report = server.ask("stacks");
  RanksByStack stacks;
  for (const Fields& thread : report.fields().objects("stacks")) {
    stacks[read_stack(thread)].push_back({thread.index("rank")});
  }
  return shared_stacks(stacks, {});
}

// A finding shows where a rank's stream has stopped. Its host may be held further on.
void note_hosts_ahead(ForkServer& server, const Finding& hang, Result& result) {
  const Message report = server.ask("stacks");
  std::map<GlobalRank, std::string> sites;
  for (const Fields& thread : report.fields().objects("stacks")) {
    sites[{thread.index("rank")}] = thread.text("site");  // the main thread comes last
  }
  std::map<std::string, Ranks> ahead;
  for (const SharedStack& shown : hang.stacks) {
    for (const GlobalRank rank : shown.ranks) {
      const std::string& site = sites[rank];
      const auto is_there = [&](const std::string& row) { return row.starts_with(site + " "); };
      if (!site.empty() && std::ranges::none_of(shown.frames, is_there)) {
        ahead[site].push_back(rank);
      }
    }
  }
  for (const auto& [site, ranks] : ahead) {
    result.notes.push_back(fmt::format(
        "the host of {} has gone on to {}; a host waits for the calls in flight when it reads a "
        "value from the GPU, launches a kernel for the first time or empties the cache",
        name_ranks(sorted_set(ranks)), site));
  }
}

void add_notes(const std::vector<std::string>& notes, Result& result) {
  const std::set<std::string> in_a_fixed_order(notes.begin(), notes.end());
  for (const std::string& note : in_a_fixed_order) {
    if (std::ranges::count(result.notes, note) == 0) result.notes.push_back(note);
  }
}

void conclude(ForkServer& server, const ScriptOptions& options, const SessionOutcome& ranks,
              ScriptRun& run) {
  Result& result = run.result;
  if (!ranks.limit.empty()) return result.add_gap(ranks.limit);
  if (InterruptWatch::has_arrived()) {
    run.stacks = current_stacks(server);
    return result.add_gap("the run was interrupted");
  }
  const auto lets_ranks_go_on = [](const Finding& finding) {
    return finding.kind == FindingKind::kRace || finding.kind == FindingKind::kOrderHazard;
  };
  const auto hang = std::ranges::find(result.findings, FindingKind::kDeadlock, &Finding::kind);
  if (server.backend() == Backend::kNccl && hang != result.findings.end()) {
    note_hosts_ahead(server, *hang, result);
  }
  if (result.has_new_findings()) return;
  if (!std::ranges::all_of(result.findings, lets_ranks_go_on)) {
    return result.notes.push_back(
        "the run ended at a known finding, so what follows it was not checked");
  }
  // Or else the error would pass for a hang, or for the fault of the rank that met it.
  if (!ranks.network_error.empty())
    return result.add_gap("the library failed on " + ranks.network_error);
  if (ranks.timed_out) {
    run.stacks = current_stacks(server);
    result.add_gap(
        fmt::format("no rank made a call for {} s, but some thread may still go on; if the "
                    "script is only slow, raise --timeout",
                    options.timeout_seconds));
    if (!ranks.busy.empty() && std::ssize(ranks.busy) < options.world_size) {
      result.notes.push_back(fmt::format(
          "look at {}: every other rank waits for a call or has ended", name_ranks(ranks.busy)));
    }
    return;
  }
  if (options.oracle) compare_values(server, options, result);
  if (ranks.calls == 0 && result.findings.empty()) {
    result.add_gap(
        "the script never used torch.distributed, so no call was checked; ranks that it "
        "starts by itself are seen only if torch.multiprocessing.spawn or Lightning starts them");
  }
}

ScriptRun launch(const ScriptOptions& options, Followers* followers = nullptr) {
  std::vector<KnownFinding> known = read_known_findings(options.folder());
  ForkServer server = followers != nullptr ? ForkServer(options, *followers) : ForkServer(options);
  std::optional<ScriptRun> spawned;  // the latest, with the calls and notes of all
  const Spawner spawn = [&](const Fields& request) {
    ScriptOptions own = options;
    own.launcher_variables.clear();
    own.world_size = request.index("world_size");
    own.nodes = request.index("nodes");
    own.spawned = request.text("file");
    own.as_torchrun = own.spawned.empty();
    ScriptRun next = launch(own);
    if (spawned) {
      next.result.passes.front().calls += spawned->result.passes.front().calls;
      add_notes(spawned->result.notes, next.result);
      append(next.result.findings, spawned->result.findings);  // which are known
      for (std::size_t entry = 0; entry < std::min(known.size(), next.result.known.size());
           ++entry) {
        next.result.known[entry].count += spawned->result.known.at(entry).count;
      }
    }
    spawned = std::move(next);
    return !own.as_torchrun && spawned->result.as_expected();
  };
  SessionOutcome ranks = [&] {
    const InterruptWatch watch;
    return run_session(server, {}, options.timeout_seconds, spawn);
  }();
  if (spawned && ranks.findings.empty() && !ranks.timed_out && ranks.limit.empty()) {
    return std::move(*spawned);
  }
  const bool was_to_launch = !options.as_torchrun && options.spawned.empty();
  if (was_to_launch && !spawned && ranks.limit.empty() && !InterruptWatch::has_arrived()) {
    throw InputError("--nproc is required, since " + options.script +
                     " started no ranks of its own");
  }
  const std::filesystem::path script(options.script);
  ScriptRun run{{.name = options.is_module ? options.script : script.stem().string(),
                 .backend = std::string(name_of(server.backend())),
                 .world_size = options.world_size,
                 .findings = std::move(ranks.findings),
                 .passes = {{.name = "script", .calls = ranks.calls}},
                 .notes = server.notes(),
                 .known = std::move(known)},
                std::move(ranks.histories)};
  add_notes(ranks.notes, run.result);
  mark_known_findings(run.result);
  conclude(server, options, ranks, run);
  mark_known_findings(run.result);  // the oracle's
  return run;
}

// One list serves all of a project's scripts, so an entry that did not fire may be another's.
void note_known_findings(Result& result) {
  for (const KnownFinding& entry : result.known) {
    result.notes.push_back(fmt::format(
        "the known {} at {} was {}", name_of(entry.kind), entry.site,
        entry.count == 0 ? "not found in this run" : fmt::format("found, {} in all", entry.count)));
  }
}

// What backends have in common. They differ in how groups are made and transfers queue, PyTorch
// picks types and reductions by device, and pickled objects vary in size from run to run.
CallRecord outline_of(const ScriptRun& run) {
  CallRecord outline{run.result.backend, {run.histories}};
  for (History& history : outline.launches.front()) {
    std::erase_if(history.events,
                  [](const Event& event) { return event.signature.op == Op::kCreateGroup; });
    for (Event& event : history.events) {
      event.signature = {.peer = event.signature.peer, .op = event.signature.op};
      event.label = {.site = event.label.site};
      event.batched = event.joins_previous = false;
    }
    for (Group& group : history.groups) group = Group("group", group.members());
    history.uneven_pieces.clear();
  }
  return outline;
}

// Threads interleave their calls differently from run to run.
CallRecord by_line(CallRecord outline) {
  for (History& history : outline.launches.front()) {
    std::ranges::stable_sort(history.events, {},
                             [&](const Event& event) { return history.strings[event.label.site]; });
  }
  return outline;
}

}  // namespace

void compare_runs(const ScriptRun& first, ScriptRun& later) {
  if (first.histories.size() != later.histories.size()) return;
  const CallComparison comparison = compare_calls(outline_of(first), outline_of(later));
  std::string note =
      fmt::format("it made the same calls as on {}, from the same lines", first.result.backend);
  if (comparison.difference &&
      !compare_calls(by_line(outline_of(first)), by_line(outline_of(later))).difference) {
    note += ", in another order";
  } else if (comparison.difference) {
    const auto& difference = std::get<calls::BackendDifference>(comparison.difference->evidence);
    const auto side = [](const std::optional<calls::Side>& call) {
      if (!call) return std::string("none");
      return fmt::format("{} of {} at {}", name_of(call->signature.op),
                         name_ranks(call->group.members()), call->spot.site);
    };
    note = fmt::format("call {} of rank {} is {} on {}, and {} here", difference.index + 1,
                       difference.rank.value, side(difference.calls[0]), first.result.backend,
                       side(difference.calls[1]));
  }
  later.result.notes.push_back(std::move(note));
}

void check_script(const ScriptOptions& options) {
  std::error_code ignored;
  if (!options.is_module && !std::filesystem::is_regular_file(options.script, ignored)) {
    throw InputError(options.script + ": there is no such script");
  }
}

ScriptRun run_script(const ScriptOptions& options, Followers* followers) {
  ScriptRun run = launch(options, followers);
  if (options.forked_by < 0) note_known_findings(run.result);  // or else pytest counts them
  run.was_interrupted = InterruptWatch::has_arrived();
  return run;
}

}  // namespace shardcheck::torch
