#include "real/launcher.h"

#include <fmt/core.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <random>

#include "base/errors.h"
#include "base/lists.h"
#include "base/names.h"
#include "base/own_files.h"
#include "base/random.h"
#include "base/spelling.h"
#include "real/descriptor.h"

namespace shardcheck::real {
namespace {

// The environment variables through which a launcher describes its job.
struct LauncherVariables {
  const char* launcher;
  const char* marker;  // set by this launcher alone
  const char* rank;
  const char* size;
  const char* local_size;
  std::array<const char*, 2> identity;
};

// The innermost launcher comes first: srun may have started torchrun, or mpirun's daemons.
constexpr std::array<LauncherVariables, 3> kLaunchers{
    {{"torchrun",
      "TORCHELASTIC_RUN_ID",
      "RANK",
      "WORLD_SIZE",
      "LOCAL_WORLD_SIZE",
      {"MASTER_PORT", "TORCHELASTIC_RESTART_COUNT"}},
     {"mpirun",
      "OMPI_COMM_WORLD_SIZE",
      "OMPI_COMM_WORLD_RANK",
      "OMPI_COMM_WORLD_SIZE",
      "OMPI_COMM_WORLD_LOCAL_SIZE",
      {"PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid"}},
     {"srun",
      "SLURM_STEP_NUM_TASKS",
      "SLURM_PROCID",
      "SLURM_STEP_NUM_TASKS",
      "SLURM_STEP_TASKS_PER_NODE",
      {"SLURM_JOB_ID", "SLURM_STEP_ID"}}}};

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

int number_in(const char* name, int least, int most) {
  const std::optional<int> value = parse_number<int>(variable(name));
  if (value && *value >= least && *value <= most) return *value;
  throw CannotRun(
      fmt::format("the environment variable {} must be a number from {} to {}", name, least, most));
}

std::string local_address(const std::string& job) {
  return fmt::format("@shardcheck-{}-{:x}", geteuid(), RandomStream(0).at(job).bits());
}

std::string default_address(const LauncherVariables& names, const std::string& job) {
  if (variable(names.local_size) == variable(names.size)) return local_address(job);
  if (variable("MASTER_ADDR").empty()) {
    throw CannotRun(fmt::format(
        "this {} job spans machines; add --rendezvous HOST:PORT, where HOST runs rank 0",
        names.launcher));
  }
  // torchrun's own store holds MASTER_PORT.
  return fmt::format("{}:{}", variable("MASTER_ADDR"), number_in("MASTER_PORT", 1, 65534) + 1);
}

// All ranks are on this machine, even inside a cluster's allocation, and talk through memory.
CommandLine mpirun_command(int count, const CommandLine& each) {
  const std::string slots = std::to_string(count);
  CommandLine command{"mpirun", "-n", slots, "--host", "localhost:" + slots};
  append(command, {"--oversubscribe", "--bind-to", "none"});
  if (geteuid() == 0) command.emplace_back("--allow-run-as-root");
  constexpr std::pair<const char*, const char*> kSettings[] = {
      {"plm", "isolated"},
      {"ras", "^slurm"},
      {"oob_tcp_if_include", "lo"},
      {"pml", "ob1"},
      {"btl", "self,vader"},
      {"btl_vader_single_copy_mechanism", "none"},  // containers often forbid the others
      {"mpi_yield_when_idle", "1"},
      {"orte_allowed_exit_without_sync", "1"}};  // a rank's death is for the watchdog to report
  for (const auto& [key, value] : kSettings) append(command, {"--mca", key, value});
  append(command, each);
  return command;
}

}  // namespace

std::optional<std::string> probe(const RankProgram& program) {
  const Descriptor output = scratch_file();
  Child child({program.path, "--probe"}, {.output = output.number(), .errors = output.number()});
  if (!child.ends_within(kStartLimit)) return program.path + " does not start";
  if (child.succeeded()) return std::nullopt;
  std::string said = contents_of(output).substr(0, 2000);
  said.erase(said.find_last_not_of('\n') + 1);
  if (said.find("shared libraries") != std::string::npos) {
    said += "; add the library's folder to LD_LIBRARY_PATH";
  }
  return said.empty() ? fmt::format("{} {}", program.path, *child.ending()) : said;
}

RankProgram find_rank_program(Library library) {
  const std::string_view name = name_of(library);
  RankProgram program{library, program_folder() / fmt::format("shardcheck-rank-{}", name)};
  if (access(program.path.c_str(), X_OK) != 0) {
    throw CannotRun(
        fmt::format("this build lacks the {} backend: there is no {}; install {} and build again",
                    name, program.path,
                    library == Library::kMpi ? "Open MPI (Debian: libopenmpi-dev openmpi-bin)"
                                             : "the CUDA toolkit and NCCL"));
  }
  if (const std::optional<std::string> obstacle = probe(program)) {
    throw CannotRun(fmt::format("the {} backend cannot run here: {}", name, *obstacle));
  }
  return program;
}

std::optional<OuterJob> find_outer_job(Library library, const std::string& address) {
  constexpr int kMostRanks = 1 << 20;
  for (const LauncherVariables& names : kLaunchers) {
    if (std::getenv(names.marker) == nullptr) continue;
    const int size = number_in(names.size, 1, kMostRanks);
    if (size == 1) return std::nullopt;  // such as a shell from srun --pty
    if (library == Library::kMpi && &names == kLaunchers.data()) {
      throw CannotRun("torchrun does not start an MPI job; use mpirun or srun, or --backend nccl");
    }
    const std::string job = fmt::format("{} {} {}", names.launcher, variable(names.identity[0]),
                                        variable(names.identity[1]));
    return OuterJob{names.launcher,
                    number_in(names.rank, 0, size - 1),
                    size,
                    {address.empty() ? default_address(names, job) : address, job}};
  }
  return std::nullopt;
}

void follow(const OuterJob& job, const RankProgram& program) {
  replace_process(rank_command(program, job.rendezvous, job.rank));
  throw CannotRun(fmt::format("cannot start {}: {}", program.path, std::strerror(errno)));
}

Rendezvous private_rendezvous() {
  std::random_device random;
  const std::string job = fmt::format("{}-{:x}{:x}", getpid(), random(), random());
  return {local_address(job), job};
}

CommandLine rank_command(const RankProgram& program, const Rendezvous& rendezvous,
                         std::optional<int> rank) {
  return {program.path, "--supervise", rendezvous.address, rendezvous.job,
          rank ? std::to_string(*rank) : "mpirun"};
}

void start_local_ranks(const RankProgram& program, const Rendezvous& rendezvous, int count,
                       std::deque<Child>& children) {
  if (program.library == Library::kNccl) {
    for (int rank = 0; rank < count; ++rank) {
      children.emplace_back(rank_command(program, rendezvous, rank), ChildOptions{});
    }
    return;
  }
  const CommandLine each = rank_command(program, rendezvous, std::nullopt);
  children.emplace_back(mpirun_command(count, each), ChildOptions{});
}

}  // namespace shardcheck::real
