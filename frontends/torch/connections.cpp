#include "frontends/torch/connections.h"

#include <algorithm>

#include "base/lists.h"

namespace shardcheck::torch {

Ranks Connections::join(GlobalRank rank, const Fields& request) {
  Ranks met;
  for (const Fields& connection : request.objects("connections")) {
    const Ranks members = connection.ranks("members");
    arrived_[connection.text("name")][members].insert(rank);
    if (has_all_members(connection)) append(met, members);
  }
  return met;
}

bool Connections::is_made(const Fields& request) const {
  return std::ranges::all_of(request.objects("connections"),
                             [this](const Fields& each) { return has_all_members(each); });
}

Ranks Connections::absent(const Fields& request) const {
  Ranks all;
  for (const Fields& connection : request.objects("connections")) {
    const Ranks members = connection.ranks("members");
    const auto& arrived = arrived_.at(connection.text("name")).at(members);
    append(all, without(members, Ranks(arrived.begin(), arrived.end())));
  }
  return all;
}

// Two groups of one name would read each other's addresses from the store.
bool Connections::has_all_members(const Fields& connection) const {
  const auto& claims = arrived_.at(connection.text("name"));
  return claims.size() == 1 && claims.begin()->second.size() == claims.begin()->first.size();
}

Connecting Connections::describe(const Fields& request, const Group& group,
                                 bool call_is_pending) const {
  const std::vector<Fields> all = request.objects("connections");
  const Fields& open =
      *std::ranges::find_if(all, [this](const Fields& each) { return !has_all_members(each); });
  const Ranks members = open.ranks("members");
  const auto& claims = arrived_.at(open.text("name"));
  const Ranks arrived(claims.at(members).begin(), claims.at(members).end());
  const auto rule =
      claims.size() > 1 ? calls::Rule::kGroupNames : parse_name<calls::Rule>(request.text("rule"));
  return {group, arrived, without(members, arrived), request.text("op"), call_is_pending, rule};
}

}  // namespace shardcheck::torch
