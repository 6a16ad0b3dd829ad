#include "cli/result_files.h"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <map>

#include "base/atomic_file.h"
#include "base/errors.h"
#include "cli/html_report.h"
#include "reports/junit.h"

namespace shardcheck::cli {
namespace {

constexpr int kResultVersion = 1;

bool is_stdout(const std::string& path) { return path == "-" || path == "/dev/stdout"; }

bool is_same_file(const std::string& path, const std::string& other) {
  std::error_code ignored;
  return !is_stdout(path) && std::filesystem::equivalent(path, other, ignored);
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
