#include "cli/html_report.h"

#include <fmt/core.h>
#include <sys/wait.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <memory>
#include <optional>

#include "base/errors.h"
#include "base/own_files.h"
#include "real/child.h"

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
  using File = std::unique_ptr<std::FILE, decltype([](std::FILE* file) { std::fclose(file); })>;
  const File in(std::tmpfile());
  const File out(std::tmpfile());
  if (!in || !out || std::fwrite(input.data(), 1, input.size(), in.get()) != input.size() ||
      std::fseek(in.get(), 0, SEEK_SET) != 0) {
    throw CannotRun("cannot write a temporary file for the report");
  }
  // Replaces the working directory on the module path, whose files must not be imported.
  const real::CommandLine command{
      interpreter(), "-c",
      "import sys; sys.path = [p for p in [sys.argv.pop(), *sys.path] if p]; " + statements,
      python_package_folder("shardcheck_reports", "reports")};
  const pid_t child =
      real::spawn(command, {.input = fileno(in.get()), .output = fileno(out.get())});
  if (child < 0) return std::nullopt;
  int status = -1;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
  if (status != 0) return std::nullopt;

  std::fseek(out.get(), 0, SEEK_END);
  std::string text(std::ftell(out.get()), '\0');
  std::rewind(out.get());
  text.resize(std::fread(text.data(), 1, text.size(), out.get()));
  return text;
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
