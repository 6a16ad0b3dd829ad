#include "frontends/dumps/diagnose.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/errors.h"
#include "check/calls/explain.h"
#include "core/job/mesh.h"
#include "core/job/sites.h"
#include "core/job/trace_file.h"

namespace shardcheck {
namespace {

// The folder of our own traces that the paths name, itself or through its files.
std::optional<std::filesystem::path> trace_folder(const std::vector<std::string>& paths) {
  std::optional<std::filesystem::path> found;
  for (const std::filesystem::path path : paths) {
    const auto folder = path.extension() == ".trace" ? absolute(path).parent_path() : path;
    if (!holds_traces(folder)) continue;
    if (found && !equivalent(*found, folder)) {
      throw InputError(fmt::format("{} and {} hold the traces of two runs; name one",
                                   found->string(), folder.string()));
    }
    found = folder;
  }
  return found;
}

Diagnosed diagnose_traces(const std::filesystem::path& folder) {
  Traces traces = read_traces(folder);
  const std::optional<Mesh> mesh(traces.parallel);
  Diagnosed diagnosed{{.backend = "trace"}, std::move(traces.histories)};
  diagnosed.result.findings =
      explain_histories(diagnosed.histories, engine_facts(mesh ? &*mesh : nullptr));
  const auto finished = [](const History& history) { return history.finished(); };
  if (!std::all_of(diagnosed.histories.begin(), diagnosed.histories.end(), finished) &&
      diagnosed.result.findings.empty()) {
    diagnosed.result.add_gap("the traces end while ranks are still running");
  }
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    if (entry.path().extension() == ".trace") diagnosed.files.push_back(entry.path().string());
  }
  return diagnosed;
}

Ranks ranks_with(const std::vector<History>& histories, Record record) {
  Ranks ranks;
  for (int rank = 0; rank < std::ssize(histories); ++rank) {
    const std::optional<Partial>& partial = histories[rank].partial;
    if (partial && partial->record == record) ranks.push_back({rank});
  }
  return ranks;
}

void add_origins(const std::vector<std::string>& origins, Finding& finding) {
  if (origins.empty()) return;
  for (const GlobalRank rank : finding.culprits) {
    if (!origins[rank.value].empty()) finding.origins[rank] = origins[rank.value];
  }
}

Diagnosed diagnose_records(Gathered gathered) {
  traces::Evidence& evidence = gathered.evidence;
  Diagnosed diagnosed{{.backend = gathered.source, .notes = std::move(evidence.notes)},
                      std::move(evidence.histories),
                      std::move(gathered.files)};
  Result& result = diagnosed.result;
  const Ranks doubted = ranks_with(diagnosed.histories, Record::kOutdated);
  result.findings = explain_partial_histories(diagnosed.histories);
  for (Finding& finding : result.findings) add_origins(evidence.origins, finding);

  const Ranks missing = ranks_with(diagnosed.histories, Record::kMissing);
  Ranks outdated = ranks_with(diagnosed.histories, Record::kOutdated);
  result.has_gaps = evidence.shows_trouble || !missing.empty() || !outdated.empty();
  std::erase_if(outdated,
                [&](GlobalRank rank) { return std::ranges::binary_search(doubted, rank); });
  if (!outdated.empty()) {
    result.notes.insert(result.notes.begin(),
                        fmt::format("others ended calls that the record of {} lacks: either it was "
                                    "taken earlier, or those calls failed",
                                    name_ranks(outdated)));
  }
  if (!missing.empty()) {
    result.notes.insert(result.notes.begin(),
                        fmt::format("there is no record of {}, which alone is no proof of guilt; "
                                    "look for a crash or an exit there",
                                    name_ranks(missing)));
  }
  return diagnosed;
}

}  // namespace

Diagnosed diagnose(const std::vector<std::string>& paths, const DiagnoseOptions& options) {
  const auto folder = trace_folder(paths);
  Diagnosed diagnosed =
      folder ? diagnose_traces(*folder) : diagnose_records(gather_evidence(paths, options));
  Result& result = diagnosed.result;
  result.name = paths.front();
  result.world_size = static_cast<int>(diagnosed.histories.size());
  diagnosed.ranks_on_record =
      result.world_size -
      static_cast<int>(ranks_with(diagnosed.histories, Record::kMissing).size());
  for (const History& history : diagnosed.histories) diagnosed.calls += std::ssize(history.events);
  return diagnosed;
}

}  // namespace shardcheck
