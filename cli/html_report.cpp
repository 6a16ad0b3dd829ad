#include "cli/html_report.h"

#include <fmt/core.h>

#include <cstdlib>
#include <filesystem>
#include <optional>

#include "base/errors.h"
#include "base/own_files.h"
#include "real/child.h"
#include "real/descriptor.h"

namespace shardcheck::cli {
namespace {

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

}  // namespace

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

}  // namespace shardcheck::cli
