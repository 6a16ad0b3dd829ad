#include "frontends/torch/connections.h"

namespace shardcheck::torch {

Ranks Connections::join(GlobalRank rank, const Fields& request) {
  const Ranks members = request.ranks("members");
  arrived_[request.text("name")][members].insert(rank);
  return is_made(request) ? members : Ranks{};
}

// Two groups of one name would read each other's addresses from the store.
bool Connections::is_made(const Fields& request) const {
  const auto& claims = arrived_.at(request.text("name"));
  return claims.size() == 1 && claims.begin()->second.size() == claims.begin()->first.size();
}

Connecting Connections::describe(const Fields& request, const Group& group,
                                 bool call_is_pending) const {
  const Ranks members = request.ranks("members");
  const auto& claims = arrived_.at(request.text("name"));
  const Ranks arrived(claims.at(members).begin(), claims.at(members).end());
  const auto rule =
      claims.size() > 1 ? calls::Rule::kGroupNames : parse_name<calls::Rule>(request.text("rule"));
  return {group, arrived, without(members, arrived), request.text("op"), call_is_pending, rule};
}

}  // namespace shardcheck::torch
