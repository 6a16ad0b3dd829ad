#include "check/values/judge.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "check/text/departure_text.h"

namespace shardcheck {
namespace {

bool is_wrong_at(const Departure& departure, GlobalRank rank, std::int64_t index) {
  const std::vector<WrongPiece>& list = departure.agreement.wrong;
  const auto entry = std::lower_bound(
      list.begin(), list.end(), rank,
      [](const WrongPiece& other, GlobalRank value) { return other.piece->rank < value; });
  if (entry == list.end() || entry->piece->rank != rank) return false;
  const Piece& piece = *entry->piece;
  const std::int64_t place =
      index_in_block(piece.block, index, departure.tensor.columns) - piece.begin;
  return place >= 0 && place < std::ssize(piece.values) &&
         !(std::abs(piece.values[place] - departure.expected[index]) <= departure.tolerance);
}

// An owner whose own copy is wrong passed the error on. If its copy is right, it may still have
// sent too early, unless another member got the right value from it.
void blame_copies(const Coverage& coverage, int parameter, const Departure& departure,
                  Finding& finding) {
  for (const WrongPiece& wrong : departure.agreement.wrong) {
    const GlobalRank holder = wrong.piece->rank;
    const GlobalRank owner = coverage.owner(parameter, holder, wrong.index).value_or(holder);
    const Ranks& members = coverage.placement().replica_group(parameter, holder).members();
    const auto received_right = [&](GlobalRank rank) {
      return rank != owner && !is_wrong_at(departure, rank, wrong.index);
    };
    if (is_wrong_at(departure, owner, wrong.index)) {
      finding.culprits.push_back(owner);
    } else if (std::any_of(members.begin(), members.end(), received_right)) {
      finding.culprits.push_back(holder);
    } else {
      finding.suspects.insert(finding.suspects.end(), {holder, owner});
    }
  }
  finding.culprits = sorted_set(std::move(finding.culprits));
  finding.suspects = finding.culprits.empty() ? sorted_set(std::move(finding.suspects)) : Ranks{};
}

}  // namespace

std::string Judge::place(const Ranks& ranks) const {
  const std::string shared = shared_coordinates(coverage_.placement().mesh().axes(), ranks);
  return name_ranks(ranks) + (shared.empty() ? "" : " (" + shared + ")");
}

void Judge::assign_blame(const Expected& expected, const Departure& departure,
                         Finding& finding) const {
  if (expected.blame == Blame::kHolder) {
    finding.culprits = departure.agreement.wrong_ranks();
  } else if (expected.blame == Blame::kOwner) {
    blame_copies(coverage_, expected.id.parameter, departure, finding);
  } else if (finding.suspects.empty()) {
    const Placement& placement = coverage_.placement();
    for (const GlobalRank rank : placement.mesh().group(GroupKind::kWorld, {}).members()) {
      const std::vector<int>& held = placement.holdings(rank).parameters;
      const int parameter = expected.id.parameter;
      if (parameter < 0 || std::binary_search(held.begin(), held.end(), parameter)) {
        finding.suspects.push_back(rank);
      }
    }
  }
}

Finding Judge::describe(const Expected& expected, const Departure& departure) const {
  Finding finding =
      describe_departure(departure, place(departure.agreement.wrong_ranks()), expected.explain);
  if (finding.site.empty()) finding.site = expected.site;
  assign_blame(expected, departure, finding);
  return finding;
}

Assembled Judge::check(const Expected& expected) {
  const HeldTensor& tensor = record_[expected.id];
  ++tally_.tensors;
  if (std::optional<Finding> gap = coverage_.check(expected.id, tensor)) {
    report(std::move(*gap));
    return {};
  }
  const Agreement agreement = compare(tensor, expected.values, expected.tolerance);
  note_errors(tensor, record_.step(), agreement, expected.tolerance, tally_.errors);
  if (agreement.wrong.empty()) {
    if (agreement.largest_error > 0) {
      tally_.worst_error =
          std::max(tally_.worst_error, agreement.largest_error / expected.tolerance);
    }
    return assemble(tensor);
  }
  const Departure departure{tensor, expected.values, expected.tolerance, agreement,
                            expected.previous};
  report(first_ ? Finding{.tensor = tensor.name} : describe(expected, departure));
  return {};
}

void Judge::check_identical_replicas(const TensorId& id, std::string_view site) {
  if (first_) return;
  const HeldTensor& tensor = record_[id];
  std::map<GlobalRank, const Piece*> first_of_group;
  for (const Piece& piece : tensor.pieces) {
    const Group& group = coverage_.placement().replica_group(id.parameter, piece.rank);
    const Piece& first = *first_of_group.try_emplace(group.members().front(), &piece).first->second;
    if (first.begin != piece.begin || std::ranges::equal(first.values, piece.values)) continue;
    const std::string message = fmt::format(
        "{} differs by {:.1e} between ranks {} and {}, which got it from one collective",
        tensor.name, largest_gap(first.values, piece.values), first.rank.value, piece.rank.value);
    return report({.kind = FindingKind::kReplicaDrift,
                   .site = std::string(site),
                   .tensor = tensor.name,
                   .suspects = group.members(),
                   .message = message,
                   .details = {{place(group.members()), message}}});
  }
}

void Judge::report(Finding finding) {
  if (first_) return others_.push_back(finding.tensor);
  finding.step = record_.step();
  first_ = std::move(finding);
}

std::optional<Finding> Judge::finding() const {
  std::optional<Finding> finding = first_;
  if (finding) add_others_row(others_, *finding);
  return finding;
}

}  // namespace shardcheck
