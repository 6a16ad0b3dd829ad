#include "cli/torchrun_options.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/errors.h"
#include "base/lists.h"

namespace shardcheck::cli {
namespace {

constexpr int kLastPort = 65535;
constexpr int kAssumedDevices = 2;
// These say where ranks meet, how they are restarted, and where their output goes.
constexpr const char* kIgnoredValues =
    "node-rank master-addr local-addr rdzv-backend rdzv-endpoint rdzv-id rdzv-conf max-restarts "
    "monitor-interval start-method role log-dir logs-specs local-ranks-filter event-log-handler "
    "duplicate-stdout-filters duplicate-stderr-filters numa-binding signals-to-handle "
    "shutdown-timeout";
constexpr const char* kIgnoredFlags = "standalone run-path virtual-local-rank";

std::string both_spellings(const std::string& name) {
  std::string other = name;
  std::ranges::replace(other, '-', '_');
  return other == name ? "--" + name : fmt::format("--{},--{}", name, other);
}

int count_in(const std::string& text, const char* option, const char* forms) {
  const int count = parse_number<int>(text).value_or(0);
  if (count >= 1 && count <= kMostProcesses) return count;
  throw InputError(fmt::format("{}: {} is not a number from 1 to {}, {}", option, in_quotes(text),
                               kMostProcesses, forms));
}

}  // namespace

std::vector<Option> TorchrunOptions::options() {
  std::vector<Option> options{
      {"--nproc," + both_spellings("nproc-per-node"), &processes_, "N",
       "Ranks on each node; not needed if the script starts its own"},
      {"--nnodes", &nodes_, "N", "Nodes to simulate; torchrun's other options are accepted too"}};
  const std::size_t shown = options.size();
  options.push_back({both_spellings("master-port"), &master_port_, "N", "", false, 0, kLastPort});
  options.push_back({both_spellings("no-python"), &no_python_});
  for (const char* names : {"-r,--redirects", "-t,--tee"})
    options.push_back({names, &ignored_values_});
  for (const std::string& name : split(kIgnoredValues, " ")) {
    options.push_back({both_spellings(name), &ignored_values_});
  }
  for (const std::string& name : split(kIgnoredFlags, " ")) {
    options.push_back({both_spellings(name), &ignored_flag_});
  }
  for (Option& option : std::span(options).subspan(shown)) option.is_hidden = true;
  return options;
}

Words TorchrunOptions::apply(torch::ScriptOptions& options) const {
  if (no_python_ && !options.script.ends_with(".py")) {
    throw CannotRun(
        "--no-python: only a Python script can run on simulated ranks; name the one that " +
        options.script + " starts");
  }
  Words notes;
  int processes = 1;
  if (contains(Words{"auto", "cpu", "gpu", "xpu"}, processes_)) {
    processes = kAssumedDevices;
    notes.push_back(fmt::format("--nproc-per-node {} was taken as {}; give a number for more ranks",
                                processes_, processes));
  } else if (!processes_.empty()) {
    processes = count_in(processes_, "--nproc", "nor gpu, cpu or auto");
  }
  if (!nodes_.empty()) {  // an elastic job is run at its largest
    options.nodes =
        count_in(nodes_.substr(nodes_.find(':') + 1), "--nnodes", "nor a range MIN:MAX");
  }
  options.world_size = processes * options.nodes;
  if (options.world_size > kMostProcesses) {
    throw InputError(fmt::format("{} nodes of {} ranks are more than the {} ranks that can run",
                                 options.nodes, processes, kMostProcesses));
  }
  options.as_torchrun = !processes_.empty() || !nodes_.empty() || ignored_flag_;
  if (master_port_ > 0) options.master_port = master_port_;
  return notes;
}

}  // namespace shardcheck::cli
