#include "oracle/routing.h"

#include <algorithm>
#include <limits>

namespace shardcheck::oracle {
namespace {

std::size_t token_count(const RoutingProblem& problem) {
  return problem.probabilities.size() / problem.experts;
}

std::span<const double> probabilities_of(const RoutingProblem& problem, std::size_t token) {
  return problem.probabilities.subspan(token * problem.experts, problem.experts);
}

std::span<const int> choices_of(std::span<const int> choices, int top_k, std::size_t token) {
  return choices.subspan(token * top_k, top_k);
}

bool holds(std::span<const int> experts, int expert) {
  return std::find(experts.begin(), experts.end(), expert) != experts.end();
}

}  // namespace

std::vector<int> best_choices(const RoutingProblem& problem) {
  std::vector<int> choices;
  std::vector<int> candidates;
  for (std::size_t token = 0; token < token_count(problem); ++token) {
    const std::span<const double> probability = probabilities_of(problem, token);
    const auto less_likely = [probability](int a, int b) {
      return probability[a] < probability[b];
    };
    candidates = problem.allowed;
    for (int place = 0; place < problem.top_k; ++place) {
      const auto best = std::max_element(candidates.begin(), candidates.end(), less_likely);
      choices.push_back(*best);
      candidates.erase(best);
    }
  }
  return choices;
}

bool can_follow(const RoutingProblem& problem, const std::vector<int>& choices) {
  if (choices.size() != token_count(problem) * problem.top_k) return false;
  for (std::size_t token = 0; token < token_count(problem); ++token) {
    const std::span<const int> chosen = choices_of(choices, problem.top_k, token);
    for (std::size_t place = 0; place < chosen.size(); ++place) {
      const int expert = chosen[place];
      if (expert < 0 || expert >= problem.experts || holds(chosen.first(place), expert))
        return false;
    }
  }
  return true;
}

double regret_of(const RoutingProblem& problem, const std::vector<int>& choices) {
  double regret = 0;
  for (std::size_t token = 0; token < token_count(problem); ++token) {
    const std::span<const double> probability = probabilities_of(problem, token);
    const std::span<const int> chosen = choices_of(choices, problem.top_k, token);
    double weakest = 1;
    for (const int expert : chosen) {
      if (!holds(problem.allowed, expert)) return std::numeric_limits<double>::infinity();
      weakest = std::min(weakest, probability[expert]);
    }
    for (const int expert : problem.allowed) {
      if (!holds(chosen, expert)) regret = std::max(regret, probability[expert] - weakest);
    }
  }
  return regret;
}

}  // namespace shardcheck::oracle
