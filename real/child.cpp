#include "real/child.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <filesystem>
#include <thread>

#include "base/errors.h"

namespace shardcheck::real {
namespace {

constexpr int kNotFoundStatus = 127;  // as in a shell

std::vector<char*> argument_vector(const CommandLine& command) {
  std::vector<char*> words;
  for (const std::string& word : command) words.push_back(const_cast<char*>(word.c_str()));
  words.push_back(nullptr);
  return words;
}

// Runs between fork and exec, so it may not allocate.
[[noreturn]] void become(char* const* words, const ChildOptions& options, pid_t parent) {
  std::signal(SIGTERM, SIG_DFL);
  prctl(PR_SET_PDEATHSIG, options.end_signal);
  if (getppid() != parent) _exit(1);
  if (options.own_group) setpgid(0, 0);
  dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
  dup2(options.output, STDOUT_FILENO);
  dup2(options.output, STDERR_FILENO);
  execvp(words[0], words);
  _exit(kNotFoundStatus);
}

}  // namespace

Child::Child(const CommandLine& command, const ChildOptions& options)
    : end_signal_(options.end_signal) {
  const std::vector<char*> words = argument_vector(command);
  const pid_t parent = getpid();
  id_ = fork();
  if (id_ == 0) become(words.data(), options, parent);
  if (id_ < 0) throw CannotRun(fmt::format("cannot start {}: {}", words[0], std::strerror(errno)));
}

Child::~Child() {
  if (ends_within(Seconds(0))) return;
  kill(id_, end_signal_);
  if (ends_within(Seconds(5))) return;
  kill(id_, SIGKILL);
  waitpid(id_, nullptr, 0);
}

std::optional<std::string> Child::ending() {
  if (!ends_within(Seconds(0))) return std::nullopt;
  if (WIFSIGNALED(*status_)) {
    const int signal = WTERMSIG(*status_);
    return fmt::format("was killed by signal {} ({})", signal, strsignal(signal));
  }
  if (WEXITSTATUS(*status_) == kNotFoundStatus) return "could not be started";
  return fmt::format("exited with status {}", WEXITSTATUS(*status_));
}

bool Child::ends_within(Seconds limit) {
  for (const auto deadline = Clock::now() + limit; !status_;) {
    int status = 0;
    if (waitpid(id_, &status, WNOHANG) != 0) {
      status_ = status;
    } else if (Clock::now() >= deadline) {
      return false;
    } else {
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
    }
  }
  return true;
}

pid_t spawn(const CommandLine& command, const SpawnOptions& options) {
  const std::vector<char*> words = argument_vector(command);
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  if (options.input) {
    posix_spawn_file_actions_adddup2(&files, *options.input, STDIN_FILENO);
  } else {
    posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  }
  if (options.output != STDOUT_FILENO) {
    posix_spawn_file_actions_adddup2(&files, options.output, STDOUT_FILENO);
  }
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  if (options.own_group) posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  pid_t id = -1;
  const int error = posix_spawnp(&id, words[0], &files, &attributes, words.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  errno = error;
  return error == 0 ? id : -1;
}

void replace_process(const CommandLine& command) {
  execvp(command.front().c_str(), argument_vector(command).data());
}

std::string own_program() { return std::filesystem::read_symlink("/proc/self/exe"); }

}  // namespace shardcheck::real
