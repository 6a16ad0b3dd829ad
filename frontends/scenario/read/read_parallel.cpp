#include <fmt/core.h>

#include <algorithm>

#include "frontends/scenario/read/conform.h"
#include "frontends/scenario/read/sections.h"
#include "frontends/scenario/read/size_limits.h"

namespace shardcheck {
namespace {

std::array<Axis, 4> read_order(const Node& node) {
  Words names =
      node.holds<std::string>() ? split(node.as<std::string>(), ", ") : node.list<std::string>();
  std::vector<Axis> axes;
  for (const std::string& name : names) {
    const Value axis = conform(name, types::choice(all_names<Axis>()), node.path());
    axes.push_back(Node(&axis, node.path()).as<Axis>());
  }
  const auto dp = std::find(axes.begin(), axes.end(), Axis::kDp);
  if (dp != axes.end() && std::count(axes.begin(), axes.end(), Axis::kEp) == 0) {
    axes.insert(dp + 1, Axis::kEp);
  }
  std::array<Axis, 4> order = Preset{}.order;
  if (!std::is_permutation(axes.begin(), axes.end(), order.begin(), order.end())) {
    node.fail(fmt::format("{} must name dp, pp and tp once each, and may name ep",
                          in_quotes(join(names, ","))));
  }
  std::copy(axes.begin(), axes.end(), order.begin());
  return order;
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
  require_within_limit(
      fmt::format("{}: dp {} x tp {} x pp {}", node.path(), parallel.dp, parallel.tp, parallel.pp),
      1.0 * parallel.dp * parallel.tp * parallel.pp, kMaxRanks, "ranks");
  require_within_limit(
      fmt::format("{}: pp {} x chunks {}", node.path(), parallel.pp, parallel.chunks),
      1.0 * parallel.pp * parallel.chunks, kMaxLayers, "model chunks");
  require_divisible({node["dp"].path(), parallel.dp}, {node["ep"].path(), parallel.ep});
}

// Keys that `own` lacks come from `inherited`, which may be absent.
MeshSection read_mesh(const Node& own, const Node& inherited, const Preset& preset,
                      bool uneven_tokens) {
  const auto key = [&](std::string_view name) { return own[name] ? own[name] : inherited[name]; };
  Parallel parallel;
  key("dp").read(parallel.dp);
  key("tp").read(parallel.tp);
  key("pp").read(parallel.pp);
  key("ep").read(parallel.ep);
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
