// Who starts the rank processes: this one, or mpirun, srun or torchrun before it.
#pragma once

#include <array>
#include <deque>
#include <optional>
#include <string>

#include "real/child.h"

namespace shardcheck::real {

enum class Library : std::uint8_t { kMpi, kNccl };
constexpr auto names_of(Library /*unused*/) { return std::array{"mpi", "nccl"}; }

constexpr const char* kSecretName = "SHARDCHECK_SECRET";

// Where the ranks of one job find the process that checks it.
struct Rendezvous {
  std::string address;
  std::string job;  // keeps out the ranks of other jobs

  // Or else only this user on this machine can reach it.
  bool is_a_port() const { return !address.starts_with('@'); }
  // What a rank must know to be let in at a port: the user's, or else the launcher's own, if any.
  std::string secret() const;
  bool is_open_to_all() const { return is_a_port() && secret().empty(); }
};

// A launcher's job, of which this process is a rank.
struct OuterJob {
  std::string launcher;
  int rank = 0;
  int size = 1;
  int local_rank = 0;
  int local_size = 1;
  Rendezvous rendezvous;
};

struct RankProgram {
  Library library = Library::kMpi;
  std::string path;
};

// The program beside the running one. Throws CannotRun, with the remedy, if it was not built or
// cannot work on this machine.
RankProgram find_rank_program(Library library);
// Why the program cannot work on this machine, if so.
std::optional<std::string> probe(const RankProgram& program);

// Reads the launcher's variables. `address` is the user's HOST:PORT, or empty.
std::optional<OuterJob> find_launcher(const std::string& address);
// The same, if the job has several ranks. Throws CannotRun if `library` cannot work in it.
std::optional<OuterJob> find_outer_job(Library library, const std::string& address);
// Makes this process a rank of the job; it then ends when rank 0 has finished.
[[noreturn]] void follow(const OuterJob& job, const RankProgram& program);

Rendezvous private_rendezvous();
void start_local_ranks(const RankProgram& program, const Rendezvous& rendezvous, int count,
                       std::deque<Child>& children);

// Without `rank`, the process takes the one that mpirun gave it.
CommandLine rank_command(const RankProgram& program, const Rendezvous& rendezvous,
                         std::optional<int> rank);

}  // namespace shardcheck::real
