#include "tools/cli/result_json.h"

#include <fmt/core.h>

#include <filesystem>

#include "config/json.h"
#include "core/atomic_file.h"
#include "core/errors.h"

namespace shardcheck::cli {
namespace {

using Object = Value::Object;
constexpr int kResultVersion = 1;

template <class T>
Value or_null(const std::optional<T>& value) {
  return value ? Value(*value) : Value();
}
Value or_null(const std::string& text) { return text.empty() ? Value() : Value(text); }

template <class T>
Value list_of(const std::vector<T>& items);

Value to_json(const std::string& text) { return text; }
Value to_json(GlobalRank rank) { return rank.value; }
Value to_json(const Detail& detail) {
  return Object{{"label", detail.label}, {"text", detail.text}};
}

Value to_json(const Finding& finding) {
  return Object{{"kind", name_of(finding.kind)},         {"step", or_null(finding.step)},
                {"site", or_null(finding.site)},         {"op", or_null(finding.op)},
                {"tensor", or_null(finding.tensor)},     {"pass", or_null(finding.pass)},
                {"culprits", list_of(finding.culprits)}, {"suspects", list_of(finding.suspects)},
                {"waiting", list_of(finding.waiting)},   {"message", finding.message},
                {"details", list_of(finding.details)}};
}

Value to_json(const ValuePair& pair) {
  return Object{{"oracle", or_null(pair.oracle)}, {"actual", or_null(pair.actual)}};
}

Value to_json(const StepSummary& step) {
  return Object{{"step", step.step},
                {"loss", to_json(step.loss)},
                {"grad_norm", to_json(step.grad_norm)},
                {"loss_scale", or_null(step.loss_scale)},
                {"skipped", step.skipped}};
}

Value to_json(const PassSummary& pass) {
  return Object{{"name", pass.name},
                {"tensors", pass.tensors},
                {"calls", pass.calls},
                {"worst_error", pass.worst_error}};
}

template <class T>
Value list_of(const std::vector<T>& items) {
  Value::List list;
  for (const T& item : items) list.push_back(to_json(item));
  return list;
}

}  // namespace

Value result_json(const Result& result, const std::string& file, const std::string& command) {
  return Object{{"name", result.name},
                {"file", file},
                {"command", command},
                {"backend", result.backend},
                {"world_size", result.world_size},
                {"verdict", name_of(result.verdict)},
                {"as_expected", result.as_expected},
                {"surprises", list_of(result.surprises)},
                {"findings", list_of(result.findings)},
                {"steps", list_of(result.steps)},
                {"passes", list_of(result.passes)},
                {"notes", list_of(result.notes)}};
}

bool JsonOutput::is_file(const std::string& file) const {
  std::error_code ignored;
  return wanted() && !takes_stdout() && std::filesystem::equivalent(path_, file, ignored);
}

void JsonOutput::check(const Words& inputs) const {
  if (!wanted() || takes_stdout()) return;
  for (const std::string& input : inputs) {
    if (is_file(input))
      throw InputError(fmt::format("--json {} would overwrite the input {}", path_, input));
  }
  const std::filesystem::path folder = std::filesystem::path(path_).parent_path();
  std::error_code ignored;
  if (folder.empty() || std::filesystem::is_directory(folder, ignored)) return;
  throw CannotRun(fmt::format("cannot write {}: there is no folder {}", path_, folder.string()));
}

void JsonOutput::write(Object document, Console& out) const {
  if (!wanted()) return;
  document.insert(document.begin(), {"version", kResultVersion});
  const std::string text = format_json(std::move(document));
  if (takes_stdout()) return out.write(text);
  write_file_atomically(path_, text);
}

}  // namespace shardcheck::cli
