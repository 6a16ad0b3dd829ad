#include "cli/result_files.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <map>
#include <optional>

#include "base/atomic_file.h"
#include "base/errors.h"
#include "base/own_files.h"
#include "real/child.h"
#include "real/descriptor.h"
#include "reports/junit.h"

namespace shardcheck::cli {
namespace {

constexpr int kResultVersion = 1;

bool is_stdout(const std::string& path) { return path == "-" || path == "/dev/stdout"; }

bool is_same_file(const std::string& path, const std::string& other) {
  std::error_code ignored;
  return !is_stdout(path) && std::filesystem::equivalent(path, other, ignored);
}

// The HTML report is drawn by the Python package in reports/.
std::string interpreter() {
  if (const char* chosen = std::getenv("SHARDCHECK_PYTHON")) return chosen;
  if (std::string own = own_interpreter(); !own.empty()) return own;
  const auto of_checkout = (program_folder() / "../../.venv/bin/python3").lexically_normal();
  return std::filesystem::exists(of_checkout) ? of_checkout.string() : "python3";
}

// Its standard output; nothing if it fails.
std::optional<std::string> run_python(const std::string& statements, const std::string& input) {
  const real::Descriptor in = real::scratch_file(input);
  const real::Descriptor out = real::scratch_file();
  // Replaces the working directory on the module path, whose files must not be imported.
  const real::CommandLine command{
      interpreter(), "-c",
      "import sys; sys.path = [p for p in [sys.argv.pop(), *sys.path] if p]; " + statements,
      python_package_folder("shardcheck_reports", "reports")};
  real::Child child(command, {.own_group = false, .input = in.number(), .output = out.number()});
  child.ends_within(real::kForever);
  return child.succeeded() ? std::optional(contents_of(out)) : std::nullopt;
}

void require_report_drawer() {
  if (run_python("import importlib.util as u; sys.exit(u.find_spec('matplotlib') is None)", ""))
    return;
  throw CannotRun(fmt::format(
      "--report needs Python with matplotlib: run `{} -m pip install matplotlib`, or name another "
      "interpreter in SHARDCHECK_PYTHON",
      interpreter()));
}

std::string html_report(const std::string& result_json) {
  const auto page = run_python("from shardcheck_reports.__main__ import main; main()", result_json);
  if (!page) throw CannotRun("the report could not be drawn");
  return *page;
}

}  // namespace

void check_output_path(std::string_view option, const std::string& path, const Words& inputs) {
  for (const std::string& input : inputs) {
    if (!is_same_file(path, input)) continue;
    throw InputError(fmt::format("{} {} would overwrite the input {}", option, path, input));
  }
  const std::filesystem::path folder = std::filesystem::path(path).parent_path();
  std::error_code ignored;
  if (folder.empty() || std::filesystem::is_directory(folder, ignored)) return;
  throw CannotRun(fmt::format("cannot write {}: there is no folder {}", path, folder.string()));
}

std::vector<std::pair<std::string_view, std::string>> ResultFiles::paths() const {
  std::vector<std::pair<std::string_view, std::string>> given{{"--json", json_},
                                                              {"--junit", junit_},
                                                              {"--report", report_},
                                                              {"--trace", trace_},
                                                              {"--emit-scenario", scenario_}};
  std::erase_if(given, [](const auto& entry) { return entry.second.empty(); });
  return given;
}

bool ResultFiles::takes_stdout() const {
  return std::ranges::any_of(paths(), [](const auto& entry) { return is_stdout(entry.second); });
}

bool ResultFiles::is_file(const std::string& file) const {
  return std::ranges::any_of(paths(),
                             [&](const auto& entry) { return is_same_file(entry.second, file); });
}

void ResultFiles::check(const Words& inputs) const {
  if (scenario_ == "-") throw InputError("--emit-scenario needs the name of a file");
  std::map<std::filesystem::path, std::string_view> taken;
  for (const auto& [option, path] : paths()) {
    const auto [other, added] = taken.try_emplace(
        is_stdout(path) ? "-" : std::filesystem::absolute(path).lexically_normal(), option);
    if (!added)
      throw InputError(fmt::format("{} and {} both name {}", other->second, option, path));
    check_output_path(option, path, inputs);
  }
  if (!report_.empty()) require_report_drawer();
}

void ResultFiles::write(const Json& document, Console& out) const {
  Json results{{"version", kResultVersion}};
  results.update(document);
  const auto write_if_named = [&out](const std::string& path, const auto& make_text) {
    if (path.empty()) return;
    if (is_stdout(path)) return out.write(make_text());
    write_file_atomically(path, make_text());
  };
  write_if_named(json_, [&] { return format_json(results); });
  write_if_named(junit_, [&] { return junit_xml(results); });
  write_if_named(trace_, [&] { return calls_.text(); });
  write_if_named(report_, [&] { return html_report(format_json(results)); });
}

}  // namespace shardcheck::cli
