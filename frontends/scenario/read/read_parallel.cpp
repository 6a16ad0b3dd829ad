#include <fmt/core.h>

#include "frontends/scenario/read/conform.h"
#include "frontends/scenario/read/keys.h"
#include "frontends/scenario/read/sections.h"
#include "frontends/scenario/read/size_limits.h"

namespace shardcheck {
namespace {

std::string read_order(const Node& node) {
  const Words given =
      node.holds<std::string>() ? split(node.as<std::string>(), ", ") : node.list<std::string>();
  Words names;
  for (const std::string& name : given) {
    names.push_back(conform(name, types::choice(axis_names()), node.path()).get<std::string>());
  }
  if (parse_order(join(names, ","))) return join(names, ",");
  Words needed;
  Words optional;
  for (const Axis* axis : listed_axes())
    (axis->optional() ? optional : needed).emplace_back(axis->name);
  node.fail(fmt::format("{} must name {} and {} once each, and may name {}",
                        in_quotes(join(given, ",")), join({needed.begin(), needed.end() - 1}),
                        needed.back(), join(optional)));
}

// Schedule and chunks imply each other, so that either alone can change at a checkpoint.
void read_schedule(const Node& own, const Node& inherited, Parallel& parallel) {
  const Node& source = own["schedule"] || own["chunks"] ? own : inherited;
  const int chunks = source["chunks"].value_or(0);
  parallel.schedule = inherited["schedule"].value_or(ScheduleKind::kOneFOneB);
  if (chunks > 1) parallel.schedule = ScheduleKind::kInterleaved;
  source["schedule"].read(parallel.schedule);
  if (parallel.schedule == ScheduleKind::kInterleaved) {
    parallel.chunks = source["chunks"].value_or(inherited["chunks"].value_or(2));
  } else if (chunks > 1) {
    source["chunks"].fail(fmt::format("{} chunks need the interleaved schedule, but {} is {}",
                                      chunks, source["schedule"].path(),
                                      name_of(parallel.schedule)));
  }
}

void check_degrees(const Node& node, const Parallel& parallel) {
  Words factors;
  for (const Axis& axis : kAxes) {
    if (!axis.adds_ranks() || !axis.in_use(parallel)) continue;
    factors.push_back(fmt::format("{} {}", axis.name, parallel.*axis.degree));
  }
  require_within_limit(node.path() + ": " + join(factors, " x "), parallel.unchecked_world_size(),
                       kMaxRanks, "ranks");
  require_within_limit(
      fmt::format("{}: pp {} x chunks {}", node.path(), parallel.pp, parallel.chunks),
      1.0 * parallel.pp * parallel.chunks, kMaxLayers, "model chunks");
  for (const Axis& whole : kAxes) {
    Size parts{"", 1};
    for (const Axis* part : parts_of(whole)) {
      parts.key += (parts.key.empty() ? "" : " x ") + node[part->name].path();
      parts.value *= parallel.*part->degree;
      require_divisible({node[whole.name].path(), parallel.*whole.degree}, parts);
    }
  }
}

// Keys that `own` lacks come from `inherited`, which may be absent.
MeshSection read_mesh(const Node& own, const Node& inherited, const Preset& preset,
                      bool uneven_tokens) {
  const auto key = [&](std::string_view name) { return own[name] ? own[name] : inherited[name]; };
  Parallel parallel;
  for (const Axis& axis : kAxes) key(axis.name).read(parallel.*axis.degree);
  parallel.expert_tp = key("expert_tp").value_or(preset.experts_follow_tp ? parallel.tp : 1);
  parallel.order = key("order") ? read_order(key("order")) : preset.order;
  key("zero").read(parallel.zero);
  parallel.layout =
      key("layout").value_or(parallel.zero == 3 ? preset.zero3_layout : preset.layout);
  key("bucket_size").read(parallel.bucket_size);
  read_schedule(own, inherited, parallel);
  key("sequence_parallel").read(parallel.sequence_parallel);
  key("overlap").read(parallel.overlap);
  parallel.exchange_shapes = key("exchange_shapes").value_or(uneven_tokens);
  check_degrees(own, parallel);
  return {own, parallel};
}

}  // namespace

std::vector<MeshSection> read_meshes(const Node& root, const Preset& preset) {
  const bool uneven_tokens = root["train"]["uneven_tokens"].value_or(false);
  std::vector meshes{read_mesh(root["parallel"], {}, preset, uneven_tokens)};
  if (const Node checkpoint = root["checkpoint"]) {
    meshes.push_back(read_mesh(checkpoint["parallel"], root["parallel"], preset, uneven_tokens));
  }
  return meshes;
}

}  // namespace shardcheck
