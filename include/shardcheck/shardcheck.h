// Checks a distributed algorithm of your own, written in C++. This is the one public header.
// See docs/cpp-api.md.
#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace shardcheck::api {

// The line that made a call, for findings. It fills itself in.
struct Caller {
  explicit Caller(const char* in_file = __builtin_FILE(), int at_line = __builtin_LINE())
      : file(in_file), line(at_line) {}
  const char* file;
  int line;
};

// From Rank::new_group. The default is the world.
struct GroupId {
  std::size_t index = 0;
};

enum class Reduce { kSum, kMax, kMin };  // NOLINT(performance-enum-size): its size is public

// One rank's view of the job. Calls block, and follow docs/simulator.md. Ranks are always global.
class Rank {
 public:
  struct State;
  explicit Rank(State& state) : state_(state) {}

  int rank() const;
  int world_size() const;

  // Every rank calls this, member or not, in one order.
  GroupId new_group(const std::vector<int>& members, Caller caller = Caller());

  void all_reduce(std::span<double> values, GroupId group = {}, Reduce reduce = Reduce::kSum,
                  Caller caller = Caller());
  void broadcast(std::span<double> values, int root, GroupId group = {}, Caller caller = Caller());
  // Pieces are equal in size, and in the order of the members' ranks.
  std::vector<double> all_gather(std::span<const double> piece, GroupId group = {},
                                 Caller caller = Caller());
  std::vector<double> reduce_scatter(std::span<const double> pieces, GroupId group = {},
                                     Caller caller = Caller());
  std::vector<double> all_to_all(std::span<const double> pieces, GroupId group = {},
                                 Caller caller = Caller());
  void send(std::span<const double> values, int peer, Caller caller = Caller());
  void recv(std::span<double> values, int peer, Caller caller = Caller());

  // Steps count from 1.
  void next_step();
  // Says that, in this step, the rank holds these elements of the flat tensor `name`.
  void report(const std::string& name, std::span<const double> values, std::size_t offset = 0);

 private:
  State& state_;
};

struct Check {
  std::string name;
  int world_size = 1;
  std::function<void(Rank&)> rank_function;
  // Runs as a world of one, and reports whole tensors in the order in which to compare them.
  std::function<void(Rank&)> reference;
  double tolerance = 1e-10;  // as a share of a tensor's largest magnitude
};

struct Outcome {
  bool clean = false;
  std::string kind;  // of the first finding, as in the result JSON; or "inconclusive"
  std::vector<int> culprits;
  std::string text;
};

// `backend` is "sim", "mpi" or "nccl". Throws std::runtime_error if it cannot run here.
Outcome run(const Check& check, const std::string& backend = "sim");

// For a program that links shardcheck::mpi or shardcheck::nccl, whose ranks are copies of itself:
// call this first in main(). If it returns a value, the process was a rank; exit with that status.
std::optional<int> serve_as_rank(int argc, char** argv, const std::vector<Check>& checks);

}  // namespace shardcheck::api
