#include "frontends/torch/interpreter.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstring>

#include "base/errors.h"
#include "base/machine.h"
#include "base/own_files.h"

namespace shardcheck::torch {
namespace {

using real::Descriptor;

constexpr real::Seconds kExitLimit{30};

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

std::string start_up_code(int control) {
  return fmt::format(
      "import sys\n"
      "if sys.version_info < (3, 10): sys.exit('shardcheck needs Python 3.10 or later')\n"
      "sys.path[0] = sys.argv[1]\n"
      "from shardcheck._launch.server import main\n"
      "main({})",
      control);
}

Json settings_of(const ScriptOptions& options, const ExtraLaunch& extra, const Assignment& own) {
  return {{"script", options.script},
          {"is_module", options.is_module},
          {"arguments", options.arguments},
          {"preload", options.preload},
          {"backend", name_of(options.backend)},
          {"oracle_steps", options.oracle ? options.oracle_steps : 0},
          {"reference_arguments", options.reference_arguments},
          {"memory", usable_memory()},
          {"widened", extra.widened},
          {"scratch", extra.scratch},
          {"world_size", options.world_size},
          {"nodes", options.nodes},
          {"master_port", options.master_port},
          {"as_torchrun", options.as_torchrun},
          {"launcher_variables", options.launcher_variables},
          {"spawned", options.spawned},
          {"watch_races", !options.no_races},
          {"allow_buffering", options.allow_buffering},
          {"ranks", own.ranks},
          {"sockets", transformed(own.sockets, &Descriptor::number)},
          {"control", own.control ? own.control->number() : 0},
          {"forker", own.forker ? own.forker->number() : 0},
          {"own_hash_seed", own.hash_seed > 0}};
}

// One at a time, since a message holds only so many. Its byte says whether more follow.
void send_descriptor(int socket, const Descriptor& descriptor, char has_more) {
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  iovec data{&has_more, 1};
  msghdr message{.msg_iov = &data,
                 .msg_iovlen = 1,
                 .msg_control = control.data(),
                 .msg_controllen = control.size()};
  cmsghdr* header = CMSG_FIRSTHDR(&message);
  *header = {.cmsg_len = CMSG_LEN(sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
  const int number = descriptor.number();
  std::memcpy(CMSG_DATA(header), &number, sizeof number);
  if (::sendmsg(socket, &message, MSG_NOSIGNAL) != 1) {
    throw CannotRun(fmt::format("cannot reach the Python process: {}", std::strerror(errno)));
  }
}

}  // namespace

Interpreter::Interpreter(const ScriptOptions& options, const ExtraLaunch& extra,
                         const Assignment& assignment) {
  std::vector<Descriptor> far_end;
  control.emplace(open_pair(far_end), real::Backlog::kBlock);
  if (options.forked_by >= 0) {
    // Or the ranks would outlive a pytest that is killed.
    if (extra.scratch.empty()) prctl(PR_SET_PDEATHSIG, SIGKILL);
    send_descriptor(options.forked_by, far_end.front(), 1);
    for (const Descriptor& socket : assignment.sockets) {
      send_descriptor(options.forked_by, socket, &socket != &assignment.sockets.back() ? 1 : 0);
    }
    send(*control, {settings_of(options, extra, assignment)});
    return;
  }
  // An extra launch has no output to pass on, and may still be busy with imports that nobody needs.
  real::ChildOptions child{.end_signal = extra.scratch.empty() ? 0 : SIGKILL, .grace = kExitLimit};
  child.output = options.output_to_stderr ? STDERR_FILENO : STDOUT_FILENO;
  if (contains(assignment.ranks, 0) && extra.scratch.empty() && options.spawned.empty()) {
    child.input = STDIN_FILENO;
  }
  if (assignment.hash_seed > 0) {
    child.environment = {fmt::format("{}={}", kHashSeedVariable, assignment.hash_seed)};
  }
  process.emplace(real::CommandLine{options.python, "-c", start_up_code(far_end.front().number()),
                                    package_folder()},
                  child);
  if (const int error = process->start_error(); error != 0) {
    throw CannotRun(
        fmt::format("cannot run {}: {}; name an interpreter that has PyTorch with --python",
                    options.python, std::strerror(error)));
  }
  send(*control, {settings_of(options, extra, assignment)});
}

Descriptor open_pair(std::vector<Descriptor>& far_ends) {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) != 0) {
    throw CannotRun(
        fmt::format("cannot connect so many ranks: {}; raise ulimit -n", std::strerror(errno)));
  }
  ::fcntl(ends[0], F_SETFD, FD_CLOEXEC);
  far_ends.emplace_back(ends[1]);
  return Descriptor(ends[0]);
}

void allow_many_files() {
  rlimit limit{};
  if (::getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace shardcheck::torch
