#include <fmt/format.h>

#include <algorithm>

#include "base/lists.h"
#include "cli/explain.h"
#include "cli/text.h"

namespace shardcheck::cli {
namespace {

constexpr int kMostRanks = 16;
constexpr int kMostGroups = 8;
constexpr int kMostStages = 16;
constexpr int kMostStagesInDetail = 4;
constexpr int kMostParameters = 48;
constexpr int kMostOwners = 4;

std::vector<GroupKind> group_kinds(const Placement& placement) {
  const auto is_expert = [](const Parameter& each) { return each.expert.has_value(); };
  return placement.mesh().group_kinds(std::ranges::any_of(placement.parameters(), is_expert));
}

// "{0-3}", or "{0,8,...,120}" for a long, evenly spaced group.
std::string describe_members(const Ranks& members) {
  const int stride = members.size() > 4 ? members[1].value - members[0].value : 1;
  const auto breaks_stride = [stride](GlobalRank a, GlobalRank b) {
    return b.value - a.value != stride;
  };
  if (stride == 1 || std::ranges::adjacent_find(members, breaks_stride) != members.end()) {
    return "{" + format_ranks(members) + "}";
  }
  return fmt::format("{{{},{},...,{}}}", members[0].value, members[1].value, members.back().value);
}

// "rank = 4*pp + 2*dp + tp"
std::string rank_formula(const Mesh& mesh) {
  Words terms;
  for (const RankDigit& digit : mesh.digits()) {
    if (digit.size == 1) continue;
    std::string term = digit.whole->name;
    if (digit.coordinate_stride > 1) term += fmt::format(" / {}", digit.coordinate_stride);
    if (digit.axis != digit.whole) term += fmt::format(" % {}", digit.size);
    if (term != digit.whole->name) term = fmt::format("({})", term);
    terms.push_back(digit.rank_stride > 1 ? fmt::format("{}*{}", digit.rank_stride, term) : term);
  }
  return "rank = " + (terms.empty() ? "0" : join(terms, " + "));
}

Words coordinate_names(const Placement& placement) {
  Words names{"rank"};
  for (const GroupKind kind : group_kinds(placement)) names.emplace_back(name_of(kind));
  return names;
}

Words coordinate_row(const Placement& placement, int rank) {
  const Coordinates& at = placement.mesh().coordinates({rank});
  Words row{std::to_string(rank)};
  for (const GroupKind kind : group_kinds(placement))
    row.push_back(std::to_string(at.*axis_of(kind).coordinate));
  return row;
}

Section rank_map(const Placement& placement) {
  const auto row = [&](int rank) { return coordinate_row(placement, rank); };
  auto rows = abridged(placement.mesh().world_size(), kMostRanks, row, more_row);
  rows.insert(rows.begin(), coordinate_names(placement));
  return {"Rank map: " + rank_formula(placement.mesh()), rows};
}

Section groups(const Placement& placement) {
  Section section{"Groups"};
  for (const GroupKind kind : group_kinds(placement)) {
    const std::vector<Group>& all = placement.mesh().split(kind).groups();
    const auto count = static_cast<int>(all.size());
    const int most = all[0].size() > 2 ? kMostGroups / 2 : kMostGroups;
    const Words listed = abridged(
        count, most, [&](int index) { return describe_members(all[index].members()); }, more);
    section.rows.push_back({std::string(name_of(kind)),
                            fmt::format("{} of {}", count_of(count, "group"), all[0].size()),
                            all[0].size() > 1 ? join(listed, " ") : ""});
  }
  return section;
}

// Each row says what a rank of that stage holds.
Section stages(const Placement& placement) {
  const Launch& launch = placement.launch();
  const int pp = launch.parallel.pp;
  std::vector<Ranks> members(pp);
  for (int rank = 0; rank < placement.mesh().world_size(); ++rank) {
    members[placement.mesh().coordinates({rank}).pp].push_back({rank});
  }
  const auto row = [&](int stage) -> Words {
    int layers = 0;
    for (int chunk = stage; chunk < placement.chunk_count(); chunk += pp)
      layers += launch.layers_per_stage[chunk];
    const std::vector<int>& held = placement.holdings(members[stage][0]).parameters;
    const auto trainable = std::ranges::count_if(
        held, [&](int index) { return placement.parameters()[index].trainable; });
    return {std::to_string(stage), std::to_string(layers), std::to_string(held.size()),
            std::to_string(trainable), format_ranks(members[stage])};
  };
  auto rows = abridged(pp, kMostStages, row, more_row);
  rows.insert(rows.begin(), {"stage", "layers", "tensors", "trainable", "ranks"});
  return {fmt::format("Stages: {}, {} on each, {}", name_of(launch.parallel.schedule),
                      count_of(launch.parallel.chunks, "chunk"),
                      count_of(launch.microbatches, "microbatch")),
          rows};
}

std::string describe_block(const Parameter& parameter, const Block& block) {
  if (block.size() == parameter.size()) return "whole";
  if (block.rows < parameter.rows())
    return fmt::format("rows {}:{}", block.first_row, block.first_row + block.rows);
  return fmt::format("columns {}:{}", block.first_col, block.first_col + block.cols);
}

// What each shard holds of a parameter that `rank` trains, by shard.
std::vector<Segment> shards_of(const Placement& placement, int parameter, GlobalRank rank) {
  const Holdings& held = placement.holdings(rank);
  std::vector<Segment> shards;
  for (const Bucket& bucket :
       placement.parameters()[parameter].expert ? held.expert_buckets : held.dense_buckets) {
    for (const BucketEntry& entry : bucket.entries) {
      if (entry.parameter != parameter) continue;
      for (int shard = 0; shard < bucket.shards; ++shard)
        shards.push_back(bucket.segment(entry, shard));
    }
  }
  return shards;
}

std::string describe_range(const Segment& segment) {
  return segment.size > 0 ? fmt::format("{}:{}", segment.begin, segment.begin + segment.size)
                          : "nothing";
}

std::string describe_owners(const Placement& placement, int parameter, GlobalRank rank) {
  const Ranks& replicas = placement.replica_group(parameter, rank).members();
  if (placement.launch().parallel.zero == 0)
    return "all of it on each of " + describe_members(replicas);
  const std::vector<Segment> shards = shards_of(placement, parameter, rank);
  Words owners;
  for (std::size_t shard = 0; shard < shards.size(); ++shard) {
    if (shards[shard].size == 0) continue;
    owners.push_back(
        fmt::format("{} on rank {}", describe_range(shards[shard]), replicas[shard].value));
  }
  const auto owner = [&](int index) { return owners[index]; };
  return join(abridged(static_cast<int>(owners.size()), kMostOwners, owner, more));
}

Words parameter_row(const Placement& placement, int index, GlobalRank rank,
                    const std::string& shards) {
  const Parameter& parameter = placement.parameters()[index];
  return {parameter.name, fmt::format("{}", fmt::join(parameter.shape, " x ")),
          describe_block(parameter, placement.block(index, rank)),
          parameter.trainable ? shards : "frozen"};
}

Section ownership(const Placement& placement, int stage) {
  const GlobalRank rank = placement.mesh().rank_at({.pp = stage});
  const std::vector<int>& held = placement.holdings(rank).parameters;
  const auto row = [&](int index) {
    return parameter_row(placement, held[index], rank,
                         describe_owners(placement, held[index], rank));
  };
  auto rows = abridged(static_cast<int>(held.size()), kMostParameters, row, more_row);
  rows.insert(rows.begin(), {"parameter", "shape", "tp slice", "owners of the slice's elements"});
  return {
      fmt::format("Shard ownership on stage {}, for rank {} and its replicas", stage, rank.value),
      rows};
}

}  // namespace

Sections explain_launch(const Placement& placement) {
  Sections sections{rank_map(placement), groups(placement), stages(placement)};
  const auto gap = [](int count) {
    return Section{fmt::format("Shard ownership on {}: see --rank", count_of(count, "more stage"))};
  };
  const auto owners = [&](int stage) { return ownership(placement, stage); };
  append(sections, abridged(placement.launch().parallel.pp, kMostStagesInDetail, owners, gap));
  return sections;
}

Sections explain_rank(const Placement& placement, GlobalRank rank) {
  Section groups{"Groups"};
  for (const GroupKind kind : group_kinds(placement)) {
    const Group& group = placement.mesh().group(kind, rank);
    groups.rows.push_back({group.name(), describe_members(group.members()),
                           fmt::format("group rank {}", group.rank_of(rank)->value)});
  }
  std::vector<Segment> owned(placement.parameters().size());
  for (const Segment& segment : placement.segments(rank)) owned[segment.parameter] = segment;
  Section shards{"Shard ownership",
                 {{"parameter", "shape", "tp slice", "owns of the slice's elements"}}};
  for (const int index : placement.holdings(rank).parameters) {
    shards.rows.push_back(parameter_row(placement, index, rank, describe_range(owned[index])));
  }
  return {{"Coordinates", {coordinate_names(placement), coordinate_row(placement, rank.value)}},
          groups,
          shards};
}

}  // namespace shardcheck::cli
