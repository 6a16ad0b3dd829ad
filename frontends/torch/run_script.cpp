#include "frontends/torch/run_script.h"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>

#include "base/errors.h"
#include "check/text/wording.h"
#include "frontends/torch/interrupt.h"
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
  if (!result.findings.empty()) return;
  if (ranks.timed_out) {
    run.stacks = current_stacks(server);
    return result.add_gap(
        fmt::format("no rank made a call for {} s, but some thread may still go on; if the "
                    "script is only slow, raise --timeout",
                    options.timeout_seconds));
  }
  if (options.oracle) compare_values(server, options, result);
  if (ranks.calls == 0 && result.findings.empty()) {
    result.add_gap(
        "the script never used torch.distributed, so no call was checked; ranks that it "
        "starts by itself are seen only if torch.multiprocessing.spawn or Lightning starts them");
  }
}

ScriptRun launch(const ScriptOptions& options) {
  ForkServer server(options);
  std::optional<ScriptRun> spawned;  // the latest, with the calls and notes of all
  const Spawner spawn = [&](const Fields& request) {
    ScriptOptions own = options;
    own.world_size = request.index("world_size");
    own.nodes = request.index("nodes");
    own.spawned = request.text("file");
    own.as_torchrun = own.spawned.empty();
    ScriptRun next = launch(own);
    if (spawned) {
      next.result.passes.front().calls += spawned->result.passes.front().calls;
      add_notes(spawned->result.notes, next.result);
    }
    spawned = std::move(next);
    return !own.as_torchrun && spawned->result.verdict() == Verdict::kClean;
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
                 .backend = "sim",
                 .world_size = options.world_size,
                 .findings = std::move(ranks.findings),
                 .passes = {{.name = "script", .calls = ranks.calls}},
                 .notes = server.notes()},
                std::move(ranks.histories)};
  add_notes(ranks.notes, run.result);
  conclude(server, options, ranks, run);
  return run;
}

}  // namespace

ScriptRun run_script(const ScriptOptions& options) {
  std::error_code ignored;
  if (!options.is_module && !std::filesystem::is_regular_file(options.script, ignored)) {
    throw InputError(options.script + ": there is no such script");
  }
  ScriptRun run = launch(options);
  run.was_interrupted = InterruptWatch::has_arrived();
  return run;
}

}  // namespace shardcheck::torch
