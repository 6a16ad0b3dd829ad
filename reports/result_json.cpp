#include "reports/result_json.h"

#include "check/text/wording.h"

namespace shardcheck::cli {
namespace {

using Object = Value::Object;

template <class T>
Value or_null(const std::optional<T>& value) {
  return value ? Value(*value) : Value();
}
Value or_null(const std::string& text) { return text.empty() ? Value() : Value(text); }

template <class T>
Value list_of(const std::vector<T>& items);

Value to_json(const std::string& text) { return text; }
Value to_json(int number) { return number; }
Value to_json(double number) { return number; }
Value to_json(GlobalRank rank) { return rank.value; }
Value to_json(const Detail& detail) {
  return Object{{"label", detail.label}, {"text", detail.text}};
}

Value to_json(const Finding& finding) {
  const Wording wording = word(finding);
  return Object{{"kind", name_of(finding.kind)},         {"step", or_null(finding.step)},
                {"site", or_null(finding.site)},         {"op", or_null(finding.op)},
                {"tensor", or_null(finding.tensor)},     {"pass", or_null(finding.pass)},
                {"culprits", list_of(finding.culprits)}, {"suspects", list_of(finding.suspects)},
                {"waiting", list_of(finding.waiting)},   {"message", wording.message},
                {"details", list_of(wording.details)}};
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

Value to_json(const MeshAxis& axis) {
  return Object{{"name", axis.name}, {"coordinates", list_of(axis.coordinates)}};
}

Value to_json(const TensorErrors& errors) {
  return Object{{"tensor", errors.tensor},
                {"step", errors.step},
                {"ranks", list_of(errors.ranks)},
                {"shares", list_of(errors.shares)}};
}

Value to_json(const TimedCall& call) {
  return Object{{"start", call.start}, {"end", call.end},  {"step", call.step},
                {"stuck", call.stuck}, {"op", call.op},    {"site", call.site},
                {"group", call.group}, {"size", call.size}};
}

Value to_json(const TimelineLane& lane) {
  return Object{
      {"ranks", list_of(lane.ranks)}, {"ending", lane.ending}, {"calls", list_of(lane.calls)}};
}

Value to_json(const LaneWait& wait) {
  return Object{{"lane", wait.lane}, {"on_lane", wait.on_lane}, {"call", wait.call}};
}

// The errors are those of the pass with the finding, or else of the last.
Value drawing_json(const Result& result) {
  if (result.timeline.lanes.empty()) return {};
  std::vector<TensorErrors> errors;
  for (const PassSummary& pass : result.passes) {
    if (result.findings.empty() || pass.name == result.findings.front().pass ||
        result.passes.size() == 1)
      errors = pass.errors;
  }
  return Object{{"mesh", list_of(result.mesh)},
                {"lanes", list_of(result.timeline.lanes)},
                {"waits", list_of(result.timeline.waits)},
                {"errors", list_of(errors)}};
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
                {"verdict", name_of(result.verdict())},
                {"as_expected", result.as_expected()},
                {"surprises", list_of(result.surprises)},
                {"findings", list_of(result.findings)},
                {"steps", list_of(result.steps)},
                {"passes", list_of(result.passes)},
                {"notes", list_of(result.notes)},
                {"drawing", drawing_json(result)}};
}

}  // namespace shardcheck::cli
