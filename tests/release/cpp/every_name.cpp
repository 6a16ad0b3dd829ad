// Uses every name of the released header, and prints one line for each outcome.
#include <shardcheck/shardcheck.h>

#include <cstdio>
#include <stdexcept>

namespace {

namespace sc = shardcheck::api;
using Values = std::vector<double>;

// Each of two ranks reports what the calls gave it.
void every_call(sc::Rank& rank) {
  const sc::Caller here;
  const sc::GroupId world{.index = 0};
  const sc::GroupId both = rank.new_group({0, 1}, here);
  const double own = rank.rank() + 1;
  Values reduced(4, own);
  rank.all_reduce({reduced.data(), 1}, world, sc::Reduce::kSum, here);
  rank.all_reduce({&reduced[1], 1}, both, sc::Reduce::kMax);
  rank.all_reduce({&reduced[2], 1}, both, sc::Reduce::kMin);
  rank.broadcast({&reduced[3], 1}, 1, both, here);
  rank.report("reduced", reduced);
  rank.next_step();

  const Values pieces{own, 10 * own};
  const std::size_t place = rank.rank();
  rank.report("gathered", rank.all_gather(pieces, both, here));
  rank.report("scattered", rank.reduce_scatter(pieces, both, here), place);
  rank.report("exchanged", rank.all_to_all(pieces, both, here), 2 * place);
  Values sent = pieces;
  if (rank.rank() == 0) {
    rank.send(sent, rank.world_size() - 1, here);
  } else {
    rank.recv(sent, 0, here);
  }
  rank.report("sent", sent);
}

void expected(sc::Rank& rank) {
  rank.report("reduced", Values{3, 2, 1, 2});
  rank.next_step();
  rank.report("gathered", Values{1, 10, 2, 20});
  rank.report("scattered", Values{3, 30});
  rank.report("exchanged", Values{1, 2, 10, 20});
  rank.report("sent", Values{1, 10});
}

std::function<void(sc::Rank&)> reporting(const Values& values) {
  return [values](sc::Rank& rank) { rank.report("x", values); };
}

void show(const sc::Check& check, const sc::Outcome& outcome) {
  std::printf("%s: %s", check.name.c_str(), outcome.clean ? "clean" : outcome.kind.c_str());
  if (outcome.kind == "deadlock") {
    for (const int culprit : outcome.culprits) std::printf(" by %d", culprit);
    if (outcome.text.find("user.cpp:7") != std::string::npos) std::printf(" at the caller");
  }
  std::printf("\n");
}

void last_rank_stays_away(sc::Rank& rank) {
  const sc::Caller given("user.cpp", 7);
  double value = 0;
  if (rank.rank() == 2) return;
  rank.all_reduce({&value, 1}, {}, sc::Reduce::kSum, sc::Caller(given.file, given.line));
}

}  // namespace

int main(int argc, char** argv) {
  const std::vector<sc::Check> checks{
      {.name = "calls", .world_size = 2, .rank_function = every_call, .reference = expected},
      {.name = "tight", .rank_function = reporting({1.001}), .reference = reporting({1})},
      {.name = "loose",
       .rank_function = reporting({1.001}),
       .reference = reporting({1}),
       .tolerance = 0.01},
      {.name = "gap", .rank_function = reporting({1}), .reference = reporting({1, 2})},
      {"silent", 1, [](sc::Rank&) {}, [](sc::Rank&) {}, 1e-10},
      {"hang", 3, last_rank_stays_away, reporting({1}), 1e-10}};
  if (const std::optional<int> status = sc::serve_as_rank(argc, argv, checks)) return *status;
  for (const sc::Check& check : checks) show(check, sc::run(check));
  try {
    sc::run(checks.front(), "mpi");
  } catch (const std::runtime_error&) {
    std::printf("mpi: not linked\n");
  }
}
