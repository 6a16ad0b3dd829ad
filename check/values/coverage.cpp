#include "check/values/coverage.h"

#include <fmt/core.h>

#include <algorithm>

namespace shardcheck {
namespace {

std::string describe(const Share* share) {
  if (share == nullptr) return "nothing";
  const Block& block = share->block;
  std::string text = fmt::format("rows [{}, {})", block.first_row, block.first_row + block.rows);
  if (block.cols > 1 || block.first_col > 0) {
    text += fmt::format(" x columns [{}, {})", block.first_col, block.first_col + block.cols);
  }
  if (share->size == block.size()) return text;
  return fmt::format("elements [{}, {}) of {}", share->begin, share->begin + share->size, text);
}

// Both lists are in order of rank.
const Share* share_of(const std::vector<Share>& shares, GlobalRank rank) {
  const auto found =
      std::lower_bound(shares.begin(), shares.end(), rank,
                       [](const Share& share, GlobalRank value) { return share.rank < value; });
  return found != shares.end() && found->rank == rank ? &*found : nullptr;
}

Ranks differing_ranks(const std::vector<Share>& held, const std::vector<Share>& due) {
  Ranks ranks;
  for (std::size_t i = 0; i < held.size(); ++i) {
    const Share* right = share_of(due, held[i].rank);
    const bool twice = i > 0 && held[i - 1].rank == held[i].rank;
    if (right == nullptr || *right != held[i] || twice) ranks.push_back(held[i].rank);
  }
  for (const Share& share : due) {
    if (share_of(held, share.rank) == nullptr) ranks.push_back(share.rank);
  }
  return sorted_set(std::move(ranks));
}

bool is_saved(Observed what) {
  return what == Observed::kSavedMaster || what == Observed::kSavedState;
}

}  // namespace

Coverage::Coverage(const Catalogue& catalogue, const Placement& placement)
    : catalogue_(catalogue), placement_(placement), owned_(catalogue.parameters().size()) {
  for (GlobalRank rank; rank.value < placement.mesh().world_size(); ++rank.value) {
    for (const int parameter : placement.holdings(rank).parameters) {
      owned_[parameter].push_back({rank, placement.block(parameter, rank)});
    }
    for (const Segment& segment : placement.segments(rank)) {
      owned_[segment.parameter].back().begin = segment.begin;
      owned_[segment.parameter].back().size = segment.size;
    }
  }
}

std::vector<Share> Coverage::shares_due(const TensorId& id) const {
  const Parallel& parallel = placement_.launch().parallel;
  std::vector<Share> due;
  if (id.parameter < 0) {
    for (GlobalRank rank; rank.value < parallel.world_size(); ++rank.value) {
      const bool last_stage = placement_.mesh().coordinates(rank).pp == parallel.pp - 1;
      if (id.what != Observed::kLoss || last_stage) due.push_back({rank, {0, 1}, 0, 1});
    }
    return due;
  }
  const StateForm form = catalogue_.form(id);
  const bool frozen = !catalogue_.parameters()[id.parameter].trainable;
  const bool whole_slice = id.what == Observed::kWorking && (frozen || parallel.zero < 3);
  for (const Share& share : owned_[id.parameter]) {
    const bool shares_lines = form != StateForm::kPerElement &&
                              (share.size > 0 || parallel.layout != LayoutKind::kWholeParam);
    if (whole_slice || shares_lines) {
      const Block block = state_block(form, share.block);
      due.push_back({share.rank, block, 0, block.size()});
    } else if (share.size > 0) {
      due.push_back(share);
    }
  }
  return due;
}

std::optional<Finding> Coverage::check(const TensorId& id, const HeldTensor& tensor) const {
  std::vector<Share> held;
  held.reserve(tensor.pieces.size());
  for (const Piece& piece : tensor.pieces) {
    held.push_back({piece.rank, piece.block, piece.begin, std::ssize(piece.values)});
  }
  Finding finding{.kind = FindingKind::kCoverage, .tensor = tensor.name};
  if (is_saved(id.what)) {
    if (held.size() == 1 && held.front().size == tensor.size()) return std::nullopt;
    finding.suspects = tensor.holders();
    finding.message = fmt::format("{} was not written exactly once and whole", tensor.name);
    return finding;
  }
  const std::vector<Share> due = shares_due(id);
  if (held == due) return std::nullopt;

  finding.culprits = differing_ranks(held, due);
  const GlobalRank first = finding.culprits.front();
  const Share* has = share_of(held, first);
  const Share* should = share_of(due, first);
  finding.message = fmt::format("rank {} holds {} of {}, where the layout gives it {}", first.value,
                                describe(has), tensor.name, describe(should));
  finding.details = {
      {name_ranks(finding.culprits), fmt::format("hold the wrong part of {}", tensor.name)},
      {"for example", finding.message}};
  if (has != nullptr && should != nullptr && has->block.rows != should->block.rows) {
    finding.site = "param.placement";
    finding.details.push_back({"cause", catalogue_.parameters()[id.parameter].tied
                                            ? "the two tied copies are split on different axes"
                                            : "the parameter is split on the wrong axis"});
  } else if (id.parameter >= 0) {
    finding.site = "zero.shard_index";
    const auto twin = std::find_if(due.begin(), due.end(), [&](const Share& share) {
      return has != nullptr && Share{first, share.block, share.begin, share.size} == *has &&
             placement_.replica_group(id.parameter, first).rank_of(share.rank);
    });
    if (twin != due.end()) {
      finding.details.push_back({"cause", fmt::format("rank {} took rank {}'s shard for its own",
                                                      first.value, twin->rank.value)});
    }
  }
  return finding;
}

std::optional<GlobalRank> Coverage::owner(int parameter, GlobalRank rank,
                                          std::int64_t index) const {
  const std::int64_t cols = catalogue_.parameters()[parameter].cols();
  for (const GlobalRank member : placement_.replica_group(parameter, rank).members()) {
    const Share& share = *share_of(owned_[parameter], member);
    const std::int64_t local = index_in_block(share.block, index, cols);
    if (local >= share.begin && local < share.begin + share.size) return member;
  }
  return std::nullopt;
}

}  // namespace shardcheck
