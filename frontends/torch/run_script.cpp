#include "frontends/torch/run_script.h"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>

#include "base/errors.h"
#include "check/text/wording.h"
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

}  // namespace

ScriptRun run_script(const ScriptOptions& options) {
  std::error_code ignored;
  if (!options.is_module && !std::filesystem::is_regular_file(options.script, ignored)) {
    throw InputError(options.script + ": there is no such script");
  }
  ForkServer server(options);
  SessionOutcome ranks = run_session(server, {}, options.timeout_seconds);
  const std::filesystem::path script(options.script);
  ScriptRun run{{.name = options.is_module ? options.script : script.stem().string(),
                 .backend = "sim",
                 .world_size = options.world_size,
                 .findings = std::move(ranks.findings),
                 .passes = {{.name = "script", .calls = ranks.calls}},
                 .notes = server.notes()},
                std::move(ranks.histories)};
  Result& result = run.result;
  add_notes(ranks.notes, result);
  if (ranks.timed_out && result.findings.empty()) {
    run.stacks = current_stacks(server);
    result.add_gap(
        fmt::format("no rank made a call for {} s, but some thread may still go on; if the "
                    "script is only slow, raise --timeout",
                    options.timeout_seconds));
  } else if (options.oracle && result.findings.empty()) {
    compare_values(server, options, result);
  } else if (ranks.calls == 0 && result.findings.empty()) {
    result.notes.emplace_back("the script never used torch.distributed");
  }
  return run;
}

}  // namespace shardcheck::torch
