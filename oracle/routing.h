// The choice of experts. Probabilities are tokens x experts; choices are tokens x top_k.
#pragma once

#include <span>
#include <vector>

namespace shardcheck::oracle {

struct RoutingProblem {
  std::span<const double> probabilities;
  int experts = 0;
  int top_k = 1;
  std::vector<int> allowed;  // ascending
};

// The likeliest allowed experts of each token, best first; a tie goes to the lower index.
std::vector<int> best_choices(const RoutingProblem& problem);

// Whether `choices` names top_k different, existing experts for each token.
bool can_follow(const RoutingProblem& problem, const std::vector<int>& choices);

// As Gradients::routing_regret, for choices that can be followed.
double regret_of(const RoutingProblem& problem, const std::vector<int>& choices);

}  // namespace shardcheck::oracle
