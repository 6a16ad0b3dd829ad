#include "cli/scenario_text.h"

#include <fmt/format.h>

#include "cli/text.h"

namespace shardcheck::cli {
namespace {

std::string describe_work(const Scenario& scenario) {
  if (const auto* program = std::get_if<Program>(&scenario.work)) {
    return fmt::format("{}, a program of {}", count_of(program->world_size, "rank"),
                       count_of(std::ssize(program->lines), "line"));
  }
  const Job& job = std::get<Job>(scenario.work);
  Words meshes;
  for (const Launch& launch : job.launches) meshes.push_back(describe_mesh(launch.parallel));
  return fmt::format("{}, {}, {}", join(meshes, ", then "), name_of(job.optimizer.kind),
                     name_of(job.train.precision.working));
}

std::string describe_factor(const Factor& factor) {
  if (!factor.quantity) return fmt::format("{}", factor.number);
  return fmt::format("{}{}", factor.inverse ? "1/" : "", name_of(*factor.quantity));
}

std::string describe_argument(const Fault& fault) {
  switch (fault.op) {
    case FaultOp::kMove:
      if (fault.destination == Destination::kMicrobatchLoop) return " into the microbatch loop";
      return (fault.destination == Destination::kBefore ? " before " : " after ") + fault.anchor;
    case FaultOp::kReindex:
      return fault.index_rule ? fmt::format(" to {}", name_of(*fault.index_rule))
                              : fmt::format(" to {}", fault.index);
    case FaultOp::kRetag:
      return " as " + fault.tag;
    case FaultOp::kRescale:
      if (fault.reduce_op) return fmt::format(" with the op {}", name_of(*fault.reduce_op));
      return " by " + describe_factor(fault.factor);
    case FaultOp::kRegroup:
      return fmt::format(" onto the {} group", name_of(fault.group));
    case FaultOp::kCast:
      return fmt::format(" to {}", fault.dtype ? name_of(*fault.dtype) : "the working type");
    case FaultOp::kSkip:
    case FaultOp::kRepeat:
      break;
  }
  return "";
}

std::string describe_where(const Where& where) {
  Words clauses;
  const auto add = [&clauses](std::string_view key, const auto& values) {
    if (!values.empty()) clauses.push_back(fmt::format("{} is {}", key, fmt::join(values, " or ")));
  };
  add("rank", where.rank);
  for (const auto& [axis, coordinates] : where.axes) add(axis->name, coordinates);
  add("step", where.step);
  add("microbatch", where.microbatch);
  add("a parameter", where.params);
  add("the group", where.group);
  if (where.when) clauses.emplace_back(name_of(*where.when));
  return clauses.empty() ? "" : " where " + join(clauses, " and ");
}

}  // namespace

std::string title_line(const Scenario& scenario, const Console& console) {
  return fmt::format("{}: {}\n", console.styled(Style::kBold, scenario.name),
                     describe_work(scenario));
}

std::string describe_mesh(const Parallel& parallel) {
  Words degrees;
  for (const Axis& axis : kAxes) {
    if (!axis.in_use(parallel)) continue;
    degrees.push_back(fmt::format("{} {}", axis.name, parallel.*axis.degree));
  }
  return fmt::format("{} ({}), ZeRO-{} {}", count_of(parallel.world_size(), "rank"), join(degrees),
                     parallel.zero, name_of(parallel.layout));
}

std::string describe_fault(const Fault& fault) {
  return fmt::format("{} {}{}{}", name_of(fault.op), fault.site, describe_argument(fault),
                     describe_where(fault.where));
}

std::string describe_expectation(const Expectation& expect) {
  Words parts;
  if (expect.kind) parts.push_back(fmt::format("kind {}", name_of(*expect.kind)));
  if (expect.site) parts.push_back("site " + *expect.site);
  if (expect.step) parts.push_back(fmt::format("step {}", *expect.step));
  if (expect.tensor) parts.push_back("tensor " + *expect.tensor);
  if (expect.culprits) {
    parts.push_back(expect.culprits->empty() ? "no culprits"
                                             : "culprits " + format_ranks(*expect.culprits));
  }
  return parts.empty() ? "any finding" : join(parts);
}

}  // namespace shardcheck::cli
