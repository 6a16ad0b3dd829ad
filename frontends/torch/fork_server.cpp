#include "frontends/torch/fork_server.h"

#include <fmt/core.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <csignal>
#include <cstring>
#include <filesystem>

#include "base/errors.h"
#include "base/own_files.h"
#include "real/child.h"

namespace shardcheck::torch {
namespace {

constexpr int kImportSeconds = 600;
constexpr int kExitSeconds = 30;
constexpr const char* kPackageVariable = "SHARDCHECK_PYTHON_DIR";

std::string package_folder() {
  const char* given = std::getenv(kPackageVariable);
  return given != nullptr ? given : python_package_folder("shardcheck", "python");
}

// Each rank takes a socket here, and a socket, two pipes and a file in the server.
void allow_many_files() {
  rlimit limit{};
  if (::getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &limit);
}

// In a process group of its own, so that one signal ends everything that the ranks started.
pid_t spawn_server(const ScriptOptions& options, int control) {
  const std::string start = fmt::format(
      "import sys\n"
      "if sys.version_info < (3, 10): sys.exit('shardcheck needs Python 3.10 or later')\n"
      "sys.path[0] = sys.argv[1]\n"
      "from shardcheck._launch.server import main\n"
      "main({})",
      control);
  const real::CommandLine command{options.python, "-c", start, package_folder()};
  const int output = options.output_to_stderr ? STDERR_FILENO : STDOUT_FILENO;
  if (const pid_t id = real::spawn(command, {.output = output, .own_group = true}); id >= 0)
    return id;
  throw CannotRun(
      fmt::format("cannot run {}: {}; name an interpreter that has PyTorch with --python",
                  options.python, std::strerror(errno)));
}

Value settings_of(const ScriptOptions& options, const std::vector<Descriptor>& sockets) {
  Value::List numbers;
  for (std::size_t i = 1; i < sockets.size(); ++i) numbers.emplace_back(sockets[i].number());
  return Value::Object{
      {"script", options.script},
      {"is_module", options.is_module},
      {"arguments", Value::List(options.arguments.begin(), options.arguments.end())},
      {"preload", Value::List(options.preload.begin(), options.preload.end())},
      {"oracle_steps", options.oracle ? options.oracle_steps : 0},
      {"watch_races", !options.no_races},
      {"sockets", std::move(numbers)}};
}

}  // namespace

ForkServer::ForkServer(const ScriptOptions& options) {
  allow_many_files();
  std::vector<Descriptor> far_ends;
  for (int made = 0; made < options.world_size + 2; ++made) {
    std::array<int, 2> ends{};
    if (::socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) != 0) {
      throw CannotRun(fmt::format("cannot connect {} ranks: {}; raise ulimit -n",
                                  options.world_size, std::strerror(errno)));
    }
    channels_.emplace_back(Descriptor(ends[0]));
    far_ends.emplace_back(ends[1]);
  }
  process_.id = spawn_server(options, far_ends.front().number());
  process_.control = &control();
  control().send({settings_of(options, far_ends)});
  far_ends.clear();

  const std::optional<Message> ready = await_answer();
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
}

ForkServer::Process::~Process() {
  if (id < 0) return;
  // The server takes this as the order to end the ranks and pass on the last of their output.
  ::shutdown(control->descriptor(), SHUT_WR);
  if (control->descriptor() >= 0) await_channels({control}, kExitSeconds * 1000);
  ::kill(-id, SIGKILL);
  ::waitpid(id, nullptr, 0);
}

std::vector<Channel*> ForkServer::launch(Role role) {
  const std::string error =
      ask(role == Role::kRanks ? "launch_ranks" : "launch_reference").fields().text("error");
  if (!error.empty()) throw CannotRun(error);
  if (role == Role::kReference) return {&channels_.back()};
  std::vector<Channel*> ranks;
  for (std::size_t i = 1; i + 1 < channels_.size(); ++i) ranks.push_back(&channels_[i]);
  return ranks;
}

Message ForkServer::ask(const std::string& request) {
  control().send({Value::Object{{"kind", request}}});
  if (std::optional<Message> answer = await_answer()) return *answer;
  throw CannotRun("the Python process that runs the ranks has died");
}

std::optional<Message> ForkServer::await_answer() {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(kImportSeconds);
  while (control().descriptor() >= 0 && std::chrono::steady_clock::now() < deadline) {
    await_channels({&control()}, 1000);
    control().flush();
    std::vector<Message> answers = control().receive();
    if (!answers.empty()) return std::move(answers.front());
  }
  return std::nullopt;
}

}  // namespace shardcheck::torch
