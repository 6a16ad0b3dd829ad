#include <fmt/core.h>

#include <algorithm>

#include "core/job/placement.h"
#include "frontends/scenario/read/sections.h"

namespace shardcheck {
namespace {

void read_routing(const Node& node, const Extents& extents, Model& model) {
  for (const Node& item : node.items()) {
    RoutingRule rule{read_batch_selector(item, extents),
                     item["layer"].indices(model.layers, "layers"),
                     item["experts"].indices(model.experts, "experts")};
    std::sort(rule.experts.begin(), rule.experts.end());
    rule.experts.erase(std::unique(rule.experts.begin(), rule.experts.end()), rule.experts.end());
    if (std::ssize(rule.experts) < model.top_k) {
      item["experts"].fail(
          fmt::format("names {}, fewer than model.top_k {}", rule.experts.size(), model.top_k));
    }
    model.routing.push_back(std::move(rule));
  }
}

void read_unused(const Node& node, const Extents& extents, Model& model) {
  if (!node) return;
  NameSet blocks = NameSet::blocks(model);
  for (const Node& item : node.items()) {
    model.unused.push_back({read_batch_selector(item, extents), blocks.read_globs(item["blocks"])});
  }
}

void read_parameter_globs(const Node& root, Job& job) {
  const Node trainable = root["model"]["trainable"];
  const Node no_decay = root["optimizer"]["no_decay"];
  if (!trainable && !no_decay) return;
  NameSet names = NameSet::parameters(job);
  if (trainable) job.model.trainable = names.read_globs(trainable);
  job.optimizer.no_decay = names.read_globs(no_decay);
}

void read_infinities(const Node& node, Job& job) {
  if (!node) return;
  std::vector<Placement> placements;
  for (const Launch& launch : job.launches) placements.emplace_back(job, launch);
  for (const Node& item : node.items()) {
    const int step = item["step"].as<int>();
    if (step > job.steps())
      item["step"].fail(fmt::format("{} is past train.steps {}", step, job.steps()));
    const Placement& placement = placements[&job.launch_at(step) - job.launches.data()];
    const Node ranks = item.one_of({"ranks", "rank"});
    if (!ranks) item.fail("needs rank or ranks");
    job.train.infinities.push_back({step, ranks.ranks(placement.mesh().world_size())});
    for (const GlobalRank rank : job.train.infinities.back().ranks) {
      if (!placement.holdings(rank).trains_nothing()) continue;
      ranks.fail(
          fmt::format("rank {} holds no trainable parameter in step {}, so it has no gradient",
                      rank.value, step));
    }
  }
}

}  // namespace

Job read_job(const Node& root) {
  const Preset preset = preset_of(root["preset"].value_or(Framework::kMegatron));
  const std::vector<MeshSection> meshes = read_meshes(root, preset);
  Job job;
  job.model = read_model(root, meshes);
  job.launches = read_launches(root, meshes, job.model);
  job.train = read_train(root["train"], preset);
  job.optimizer = read_optimizer(root["optimizer"], job.train.precision.master);
  const Extents extents(job);
  read_routing(root["model"]["routing"], extents, job.model);
  read_unused(root["model"]["unused"], extents, job.model);
  read_parameter_globs(root, job);
  read_infinities(root["train"]["inject_inf"], job);
  return job;
}

}  // namespace shardcheck
