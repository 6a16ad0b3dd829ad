#include "check/values/causes.h"

#include <fmt/core.h>

#include <cmath>
#include <functional>
#include <numeric>

namespace shardcheck {
namespace {

std::string how_counted(double factor) {
  if (std::abs(factor) < 1e-6) return "is missing";
  return fmt::format("is counted {} times", format_factor(factor));
}

Ranks ranks_of_replica(const Mesh& mesh, int dp) {
  Ranks ranks;
  for (GlobalRank rank; rank.value < mesh.world_size(); ++rank.value) {
    if (mesh.coordinates(rank).dp == dp) ranks.push_back(rank);
  }
  return ranks;
}

double squares_of(const Values& values) {
  return std::inner_product(values.begin(), values.end(), values.begin(), 0.0);
}

// Whether the squares of the norms across each group of an axis add up to the oracle's square.
bool adds_up_over(GroupKind kind, const Departure& departure, const Mesh& mesh) {
  const double norm = departure.expected[0];
  for (const Group& group : mesh.split(kind).groups()) {
    double squares = 0;
    for (const GlobalRank rank : group.members()) {
      squares += squares_of(departure.tensor.pieces[rank.value].values);
    }
    if (!(std::abs(std::sqrt(squares) - norm) <= departure.tolerance * group.size())) return false;
  }
  return true;
}

}  // namespace

Cause explain_gradient(const Departure& departure, int parameter, const GradientSource& source,
                       const Placement& placement) {
  constexpr std::size_t kTellingSize = 4;
  const Launch& launch = placement.launch();
  const WrongElements wrong(departure);
  if (wrong.actual().size() < kTellingSize || launch.global_microbatches() == 1) return {};
  const Values zeros(wrong.actual().size());
  std::vector<Values> of_replica(launch.parallel.dp, zeros);
  std::vector<Values> of_microbatch(launch.microbatches, zeros);
  GradientQuery query = source.query;
  for (int index = 0; index < launch.global_microbatches(); ++index) {
    query.microbatches = {index, index + 1};
    const Values part =
        wrong.of(source.reference.gradients(source.weights, query).values[parameter]);
    for (Values* sum :
         {&of_replica[index / launch.microbatches], &of_microbatch[index % launch.microbatches]}) {
      std::transform(part.begin(), part.end(), sum->begin(), sum->begin(), std::plus<>());
    }
  }

  const Values error = difference(wrong.actual(), wrong.of(departure.expected));
  for (int dp = 0; dp < launch.parallel.dp && launch.parallel.dp > 1; ++dp) {
    if (const auto excess = fit_multiple(error, of_replica[dp], departure.tolerance)) {
      return {fmt::format("the contribution of replica dp={} {}", dp, how_counted(1 + *excess)),
              {},
              ranks_of_replica(placement.mesh(), dp)};
    }
  }
  for (int microbatch = 0; microbatch < launch.microbatches; ++microbatch) {
    const Values& part = of_microbatch[microbatch];
    if (const auto excess = fit_multiple(error, part, departure.tolerance)) {
      return {fmt::format("the contribution of microbatch {} {}", microbatch,
                          how_counted(1 + *excess))};
    }
    if (fit_multiple(wrong.actual(), part, departure.tolerance)) {
      return {fmt::format("it is the contribution of microbatch {} alone", microbatch)};
    }
  }
  const Piece& piece = *departure.agreement.worst().piece;
  const int own = placement.mesh().coordinates(piece.rank).dp;
  const Agreement one_piece{{departure.agreement.worst()}};
  const WrongElements held({departure.tensor, departure.expected, departure.tolerance, one_piece});
  query.microbatches = {own * launch.microbatches, (own + 1) * launch.microbatches};
  const Values local = held.of(source.reference.gradients(source.weights, query).values[parameter]);
  if (held.actual().size() >= kTellingSize &&
      fit_multiple(held.actual(), local, departure.tolerance)) {
    return {fmt::format("rank {} holds its own replica's gradient alone", piece.rank.value),
            "grad.reduce_dp"};
  }
  return {};
}

Cause explain_norm(const Departure& departure, const TensorSet& gradients,
                   const Placement& placement) {
  const Mesh& mesh = placement.mesh();
  for (const GroupKind kind : {GroupKind::kTp, GroupKind::kPp, GroupKind::kDp}) {
    if (!adds_up_over(kind, departure, mesh)) continue;
    return {fmt::format("the squares across each {0} group add up to the oracle's square: the sum "
                        "over {0} is missing",
                        name_of(kind)),
            fmt::format("norm.reduce_{}", name_of(kind))};
  }

  const double actual = departure.agreement.worst().value;
  const double expected = departure.expected[0];
  const std::array<std::pair<const char*, bool (*)(const Parameter&)>, 3> kinds{{
      {"parameters replicated over tp", [](const Parameter& p) { return !p.split_dim; }},
      {"the tied embedding", [](const Parameter& p) { return p.tied; }},
      {"the experts", [](const Parameter& p) { return p.expert.has_value(); }},
  }};
  for (const auto& [name, includes] : kinds) {
    double squares = 0;
    for (std::size_t i = 0; i < gradients.size(); ++i) {
      if (includes(placement.parameters()[i])) squares += squares_of(gradients[i]);
    }
    if (squares == 0) continue;
    const double extra = std::round((actual * actual - expected * expected) / squares);
    if (std::abs(std::sqrt(expected * expected + extra * squares) - actual) > departure.tolerance) {
      continue;
    }
    return {fmt::format("the square of {} {}", name, how_counted(1 + extra)), "norm.owner"};
  }
  return {};
}

}  // namespace shardcheck
