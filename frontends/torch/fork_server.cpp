#include "frontends/torch/fork_server.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cstring>

#include "base/errors.h"
#include "base/machine.h"
#include "base/own_files.h"

namespace shardcheck::torch {
namespace {

using real::Descriptor;

constexpr real::Seconds kImportLimit{600};
constexpr real::Seconds kExitLimit{30};
constexpr int kMostReruns = 6;  // two lists of arguments, each with three kinds of batches
constexpr const char* kPackageVariable = "SHARDCHECK_PYTHON_DIR";

std::string package_folder() {
  const char* given = std::getenv(kPackageVariable);
  return given != nullptr ? given : python_package_folder("shardcheck", "python");
}

double usable_memory() {
  double least = 0;
  for (const MemoryLimit& limit : memory_limits()) {
    if (least == 0 || limit.bytes < least) least = limit.bytes;
  }
  return least;
}

// Each rank takes a socket here, and a socket, two pipes and a file in the server.
void allow_many_files() {
  rlimit limit{};
  if (::getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &limit);
}

// Returns our end, and adds the other to `far_ends`, for the server to inherit.
Descriptor open_pair(const ScriptOptions& options, std::vector<Descriptor>& far_ends) {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) != 0) {
    throw CannotRun(fmt::format("cannot connect {} ranks: {}; raise ulimit -n", options.world_size,
                                std::strerror(errno)));
  }
  ::fcntl(ends[0], F_SETFD, FD_CLOEXEC);
  far_ends.emplace_back(ends[1]);
  return Descriptor(ends[0]);
}

}  // namespace

ForkServer::ForkServer(const ScriptOptions& options, const Widening& widening)
    : world_size_(options.world_size) {
  allow_many_files();
  std::vector<Descriptor> far_ends;
  control_.emplace(open_pair(options, far_ends), real::Backlog::kBlock);
  std::vector<int> sockets;
  while (std::ssize(channels_) < options.world_size + kMostReruns) {
    channels_.emplace_back(open_pair(options, far_ends), real::Backlog::kQueue);
    sockets.push_back(far_ends.back().number());
  }
  start(options, far_ends.front().number());
  far_ends.clear();

  const Json settings{{"script", options.script},
                      {"is_module", options.is_module},
                      {"arguments", options.arguments},
                      {"preload", options.preload},
                      {"oracle_steps", options.oracle ? options.oracle_steps : 0},
                      {"reference_arguments", options.reference_arguments},
                      {"memory", usable_memory()},
                      {"widened", widening.types},
                      {"scratch", widening.scratch},
                      {"world_size", options.world_size},
                      {"watch_races", !options.no_races},
                      {"sockets", sockets}};
  const std::optional<Message> ready = exchange({settings});
  if (!ready) {
    throw CannotRun(
        fmt::format("{} did not start the ranks; if it could not import shardcheck, set {} to the "
                    "python folder",
                    options.python, kPackageVariable));
  }
  const std::string error = ready->fields().text("error");
  if (ready->fields().flag("bad_input")) throw InputError(error);
  if (!error.empty()) throw CannotRun(error);
  notes_ = ready->fields().texts("notes");
  scratch_ = ready->fields().text("scratch");
}

void ForkServer::start(const ScriptOptions& options, int control) {
  const std::string code = fmt::format(
      "import sys\n"
      "if sys.version_info < (3, 10): sys.exit('shardcheck needs Python 3.10 or later')\n"
      "sys.path[0] = sys.argv[1]\n"
      "from shardcheck._launch.server import main\n"
      "main({})",
      control);
  const int output = options.output_to_stderr ? STDERR_FILENO : STDOUT_FILENO;
  process_.emplace(real::CommandLine{options.python, "-c", code, package_folder()},
                   real::ChildOptions{.end_signal = 0, .grace = kExitLimit, .output = output});
  if (process_->start_error() == 0) return;
  throw CannotRun(
      fmt::format("cannot run {}: {}; name an interpreter that has PyTorch with --python",
                  options.python, std::strerror(process_->start_error())));
}

std::vector<Channel*> ForkServer::launch(const Json& rerun) {
  const std::string error = ask("launch", {{"rerun", rerun}}).fields().text("error");
  if (!error.empty()) throw CannotRun(error);
  std::vector<Channel*> ranks(rerun.is_null() ? world_size_ : 1);
  for (Channel*& channel : ranks) channel = &channels_.at(launched_++);
  return ranks;
}

Message ForkServer::ask(const std::string& request, Json fields) {
  fields["kind"] = request;
  if (std::optional<Message> answer = exchange({std::move(fields)})) return *answer;
  throw CannotRun("the Python process that runs the ranks has died");
}

std::optional<Message> ForkServer::exchange(const Message& request) {
  send(*control_, request);
  std::optional<real::Message> answer = control_->receive(kImportLimit);
  return answer ? std::optional(decode(std::move(*answer))) : std::nullopt;
}

}  // namespace shardcheck::torch
