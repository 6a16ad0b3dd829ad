#include <fmt/core.h>

#include <cmath>
#include <cstdlib>
#include <fstream>
#include <map>

#include "base/errors.h"
#include "base/wire.h"
#include "check/calls/explain.h"
#include "check/calls/reopen.h"
#include "check/text/wording.h"
#include "check/values/latest_values.h"
#include "check/values/value_checker.h"
#include "core/record/result.h"
#include "frontends/cpp/rank_state.h"
#include "kernels/cpu_device.h"
#include "real/rank_process.h"
#include "real/watchdog.h"
#include "sim/simulator.h"

namespace shardcheck::api {
namespace {

struct Ran {
  std::vector<History> histories;
  std::vector<std::vector<Report>> reports;  // by rank
};

Ran simulated(int world_size, const std::function<void(Rank&)>& function) {
  Ran ran{.reports = std::vector<std::vector<Report>>(world_size)};
  CpuDevice device;
  ran.histories = simulate(world_size, [&](Comm& comm) {
    Rank::State state{comm, device, [&](Report report) {
                        ran.reports[comm.rank().value].push_back(std::move(report));
                      }};
    Rank rank(state);
    function(rank);
  });
  return ran;
}

// A copy that went on to its own tests would start further copies without end.
void stop_if_started_as_rank() {
  std::ifstream arguments("/proc/self/cmdline");
  std::string word;
  std::getline(arguments, word, '\0');
  if (!std::getline(arguments, word, '\0') || !real::is_rank_flag(word)) return;
  fmt::print(stderr, "main() must call shardcheck::api::serve_as_rank first\n");
  std::_Exit(EXIT_FAILURE);
}

Ran in_processes(const Check& check, real::Library library) {
  stop_if_started_as_rank();
  const real::RankProgram program{library, real::own_program()};
  if (const std::optional<std::string> obstacle = real::probe(program)) throw CannotRun(*obstacle);
  real::WorkerGroup workers(program, check.world_size);
  Ran ran{.reports = std::vector<std::vector<Report>>(check.world_size)};
  const auto keep = [&ran](GlobalRank rank, std::string_view bytes) {
    Report& report = ran.reports[rank.value].emplace_back();
    WireReader(bytes).get(report.step, report.name, report.offset, report.values);
  };
  const real::LaunchRequest request{.world_size = check.world_size,
                                    .order = to_wire(std::string(name_of(library)), check.name),
                                    .on_report = keep,
                                    .reconcile = reopen_unmatched_calls};
  ran.histories = real::watch_launch(workers, request).histories;
  return ran;
}

TensorKey key_of(const Report& report) { return {report.step, phase_of(report.name), report.name}; }

std::optional<Finding> first_departure(const std::vector<Report>& reference, Ran ran,
                                       double share) {
  std::map<TensorKey, std::vector<Shard>> shards;
  for (GlobalRank rank; rank.value < std::ssize(ran.reports); ++rank.value) {
    for (Report& report : ran.reports[rank.value]) {
      shards[key_of(report)].push_back({rank, {}, report.offset, std::move(report.values)});
    }
  }
  ValueChecker checker({static_cast<int>(ran.reports.size())});
  LatestValues latest;
  for (const Report& whole : reference) {
    const ShardedTensor tensor{
        key_of(whole), {std::ssize(whole.values)}, std::move(shards[key_of(whole)])};
    shards.erase(tensor.key);
    const double size = largest_magnitude(whole.values);
    if (!std::isfinite(size)) {
      checker.report(tensor, {}, CoverageGap{CoverageGap::kReferenceNotFinite});
    } else if (auto run = checker.check(tensor, {.values = whole.values,
                                                 .tolerance = share * size,
                                                 .previous = latest.before(tensor)})) {
      latest.keep(tensor.key, std::move(run->values));
    }
    if (checker.finding()) return checker.finding();
  }
  if (!shards.empty())
    checker.report({shards.begin()->first}, {}, CoverageGap{CoverageGap::kNotInReference});
  return checker.finding();
}

void compare_with_reference(const Check& check, Ran ran, Result& result) {
  const Ran reference = simulated(1, check.reference);
  if (!reference.histories[0].finished()) {
    return result.add_gap("the reference did not finish: " +
                          word(explain_histories(reference.histories).at(0)).message);
  }
  if (reference.reports[0].empty())
    return result.add_gap("the reference reported nothing to compare");
  const auto departure = first_departure(reference.reports[0], std::move(ran), check.tolerance);
  if (departure) result.findings.push_back(*departure);
}

Outcome outcome_of(const Result& result) {
  const std::string verdict(name_of(result.verdict()));
  if (result.verdict() == Verdict::kClean) return {.clean = true, .text = verdict};
  if (result.findings.empty()) return {.kind = verdict, .text = result.notes.back()};
  const Finding& finding = result.findings.front();
  const Wording wording = word(finding);
  Outcome outcome{.kind = std::string(name_of(finding.kind)), .text = wording.message};
  if (!finding.tensor.empty())
    outcome.text.insert(0, fmt::format("step {}: ", finding.step.value_or(0)));
  for (const GlobalRank rank : finding.culprits) outcome.culprits.push_back(rank.value);
  for (const Detail& row : wording.details)
    outcome.text += fmt::format("\n  {}: {}", row.label, row.text);
  return outcome;
}

}  // namespace

Outcome run(const Check& check, const std::string& backend) {
  const std::optional<real::Library> library = parse_name<real::Library>(backend);
  if (!library && backend != "sim") throw InputError(backend + " is not sim, mpi or nccl");
  if (check.world_size < 1 || !check.rank_function || !check.reference) {
    throw InputError("a check needs a world_size of 1 or more, a rank_function and a reference");
  }
  Ran ran =
      library ? in_processes(check, *library) : simulated(check.world_size, check.rank_function);
  Result result{.findings = explain_histories(ran.histories)};
  if (result.findings.empty()) compare_with_reference(check, std::move(ran), result);
  return outcome_of(result);
}

}  // namespace shardcheck::api
