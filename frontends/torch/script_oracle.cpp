#include "frontends/torch/script_oracle.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "check/text/departure_text.h"

namespace shardcheck::torch {
namespace {

Values values_in(std::string_view bytes) {
  Values values(bytes.size() / sizeof(double));
  if (!values.empty()) std::memcpy(values.data(), bytes.data(), values.size() * sizeof(double));
  return values;
}

std::string shape_text(const Shape& shape) {
  std::string text;
  for (const std::int64_t size : shape) text += fmt::format("{}{}", text.empty() ? "" : ", ", size);
  return "[" + text + "]";
}

Finding coverage_finding(const HeldTensor& tensor, const std::string& problem) {
  const std::string message = fmt::format("{} {}", tensor.name, problem);
  return {.kind = FindingKind::kCoverage,
          .tensor = tensor.name,
          .suspects = tensor.holders(),
          .message = message,
          .details = {{"cause", message}}};
}

std::optional<Finding> check_coverage(const HeldTensor& tensor, const Shape& shape,
                                      bool same_shape) {
  if (element_count(shape) == 0) return std::nullopt;
  if (tensor.pieces.empty()) return coverage_finding(tensor, "is held by no rank");
  if (!same_shape) return coverage_finding(tensor, "has different shapes on different ranks");
  if (tensor.size() != element_count(shape)) {
    return coverage_finding(tensor, fmt::format("has shape {} on the ranks and {} in one process",
                                                shape_text(tensor.shape), shape_text(shape)));
  }
  std::vector<char> held(tensor.size());
  for (const Piece& piece : tensor.pieces) {
    std::fill_n(held.begin() + piece.begin, piece.values.size(), 1);
  }
  const auto missing = std::ranges::count(held, 0);
  if (missing == 0) return std::nullopt;
  return coverage_finding(tensor,
                          fmt::format("has {} of {} elements that no rank holds, from {}", missing,
                                      tensor.size(), std::ranges::find(held, 0) - held.begin()));
}

// Starting weights are taken from the ranks, so they only have to agree with each other.
std::optional<Finding> check_replicas(const HeldTensor& tensor) {
  const double spread = assemble(tensor).spread;
  if (spread == 0) return std::nullopt;
  const std::string message = fmt::format(
      "the copies of {} differ by up to {:.1e} before the first step", tensor.name, spread);
  return Finding{.kind = FindingKind::kReplicaDrift,
                 .tensor = tensor.name,
                 .suspects = tensor.holders(),
                 .message = message,
                 .details = {{name_ranks(tensor.holders()), message}}};
}

}  // namespace

std::optional<Message> ScriptOracle::handle(const Origin& origin, const Message& message) {
  const std::string kind = message.fields().text("kind");
  if (kind == "compare") return check(origin, message);
  if (kind == "memos") return memos();
  if (kind == "shard") keep_shard(origin.rank, message);
  if (kind == "memo") memos_[origin.rank] = message.payload;
  if (kind == "doubt") doubt_ = message.fields().text("text");
  return std::nullopt;
}

// A shard is runs of equal length in the flattened tensor.
void ScriptOracle::keep_shard(GlobalRank rank, const Message& message) {
  const Fields fields = message.fields();
  const auto [entry, added] = held_.try_emplace({fields.index("at_step"), fields.text("key")});
  Held& held = entry->second;
  const Shape shape = fields.integers("shape");
  if (added) held = {{.name = fields.text("key"), .shape = shape}, fields.flag("required")};
  if (held.tensor.shape != shape) held.same_shape = false;
  const std::vector<std::int64_t> starts = fields.integers("starts");
  for (std::size_t run = 0; run < starts.size(); ++run) {
    const std::size_t length = message.payload.size() / starts.size();
    held.tensor.pieces.push_back(
        {rank, Block{.rows = element_count(shape)}, starts[run],
         values_in(std::string_view(message.payload).substr(run * length, length))});
  }
}

// The answer holds the ranks' own values, so that the next phase starts from the same inputs.
Message ScriptOracle::check(const Origin& origin, const Message& message) {
  const Fields fields = message.fields();
  auto entry = held_.extract({fields.index("at_step"), fields.text("key")});
  if (entry.empty() && !fields.flag("required")) return {};
  Held held = entry.empty() ? Held{} : std::move(entry.mapped());
  HeldTensor& tensor = held.tensor;
  tensor.name = fields.text("name");
  std::ranges::stable_sort(tensor.pieces, {}, &Piece::rank);

  std::optional<Finding> finding =
      check_coverage(tensor, fields.integers("shape"), held.same_shape);
  if (finding && !fields.flag("required")) return {};
  if (!finding && tensor.size() > 0) {
    finding = fields.flag("adopts") ? check_replicas(tensor) : check_values(tensor, message);
  }
  if (!finding) {
    const Values values = assemble(tensor).values;
    return {Json::object(),
            {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(double)}};
  }
  if (finding_) {
    also_wrong_.push_back(tensor.name);
  } else {
    finding->step = fields.index("shown_step");
    finding->site = origin.stack->site;
    finding->pass = tally_.name;
    finding_ = std::move(finding);
  }
  return {Json{{"departs", true}}};
}

std::optional<Finding> ScriptOracle::check_values(const HeldTensor& tensor,
                                                  const Message& message) {
  const Fields fields = message.fields();
  const Values expected = values_in(message.payload);
  const double tolerance = fields.real("tolerance");
  const Agreement agreement = compare(tensor, expected, tolerance);
  ++tally_.tensors;
  note_errors(tensor, fields.index("at_step"), agreement, tolerance, tally_.errors);
  if (const int step = fields.index("shown_step"); step > 0) {
    steps_[step].step = step;
    const ValuePair first{expected.front(), tensor.pieces.front().values.front()};
    if (tensor.name == "grad_norm") steps_[step].grad_norm = first;
    if (tensor.name == "loss") steps_[step].loss = first;
  }
  if (agreement.wrong.empty()) {
    if (agreement.largest_error > 0) {
      tally_.worst_error = std::max(tally_.worst_error, agreement.largest_error / tolerance);
    }
    return std::nullopt;
  }
  const Ranks wrong = agreement.wrong_ranks();
  Finding finding =
      describe_departure({tensor, expected, tolerance, agreement}, name_ranks(wrong), nullptr);
  // A reduced value may be wrong through any rank's fault; an update is its holder's own work.
  if (fields.flag("is_local")) {
    finding.culprits = wrong;
  } else {
    for (const auto& [rank, memo] : memos_) finding.suspects.push_back(rank);
  }
  return finding;
}

Message ScriptOracle::memos() const {
  std::vector<std::int64_t> sizes;
  std::string payload;
  for (const auto& [rank, memo] : memos_) {
    sizes.emplace_back(static_cast<std::int64_t>(memo.size()));
    payload += memo;
  }
  return {Json{{"sizes", std::move(sizes)}}, std::move(payload)};
}

void ScriptOracle::conclude(Result& result) const {
  for (const auto& [step, summary] : steps_) result.steps.push_back(summary);
  result.passes.front().tensors = tally_.tensors;
  result.passes.front().worst_error = tally_.worst_error;
  result.passes.front().errors = tally_.errors;
  if (finding_ && doubt_.empty()) {
    add_others_row(also_wrong_, result.findings.emplace_back(*finding_));
    return;
  }
  const auto left_over =
      std::ranges::find_if(held_, [](const auto& entry) { return entry.second.required; });
  std::string reason = doubt_;
  if (reason.empty() && tally_.tensors == 0) {
    reason =
        "nothing could be compared: the oracle follows torch.optim optimizers that step the "
        "parameters of a module; declare other tensors with shardcheck.shard";
  } else if (reason.empty() && left_over != held_.end()) {
    reason = fmt::format("{} of step {} was not compared: the single process never produced it",
                         left_over->first.second, left_over->first.first);
  }
  if (!reason.empty()) result.add_gap(reason);
}

}  // namespace shardcheck::torch
