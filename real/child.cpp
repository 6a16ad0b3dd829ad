#include "real/child.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <thread>
#include <tuple>

#include "base/errors.h"
#include "real/descriptor.h"

namespace shardcheck::real {
namespace {

constexpr int kNotFoundStatus = 127;  // as in a shell

std::vector<char*> argument_vector(const CommandLine& command) {
  std::vector<char*> words;
  for (const std::string& word : command) words.push_back(const_cast<char*>(word.c_str()));
  words.push_back(nullptr);
  return words;
}

// Runs between fork and exec, so it may not allocate. If exec fails, its errno goes to `report`.
[[noreturn]] void become(char* const* words, char* const* environment, const ChildOptions& options,
                         pid_t parent, int report) {
  std::signal(SIGTERM, SIG_DFL);
  prctl(PR_SET_PDEATHSIG, options.end_signal);
  if (getppid() != parent) _exit(1);
  if (options.own_group) setpgid(0, 0);
  dup2(options.input ? *options.input : open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
  dup2(options.output, STDOUT_FILENO);
  dup2(options.errors, STDERR_FILENO);
  execvpe(words[0], words, environment);
  std::ignore = write(report, &errno, sizeof(int));
  _exit(kNotFoundStatus);
}

}  // namespace

Child::Child(const CommandLine& command, const ChildOptions& options) : options_(options) {
  const std::vector<char*> words = argument_vector(command);
  std::vector<char*> environment = argument_vector(options.environment);
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view name(*entry, std::strcspn(*entry, "=") + 1);
    const auto replaces = [name](const std::string& own) { return own.starts_with(name); };
    if (std::ranges::none_of(options.environment, replaces)) {
      environment.insert(environment.end() - 1, *entry);
    }
  }
  const pid_t parent = getpid();
  std::array report{-1, -1};
  if (pipe2(report.data(), O_CLOEXEC) == 0) id_ = fork();
  if (id_ == 0) become(words.data(), environment.data(), options, parent, report[1]);
  const Descriptor reader(report[0]);
  Descriptor writer(report[1]);
  if (id_ < 0) throw CannotRun(fmt::format("cannot start {}: {}", words[0], std::strerror(errno)));
  writer = Descriptor();  // so that a successful exec ends the read
  TEMP_FAILURE_RETRY(read(reader.number(), &start_error_, sizeof start_error_));
}

Child::~Child() {
  if (ends_within(Seconds(0))) return;
  kill(id_, options_.end_signal);
  if (!ends_within(options_.grace)) kill_and_reap();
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
    siginfo_t ended{};
    if (waitid(P_PID, id_, &ended, WEXITED | WNOHANG | WNOWAIT) != 0) {
      status_ = 0;  // SIGCHLD is ignored, so the system has reaped it
    } else if (ended.si_pid != 0) {
      kill_and_reap();
    } else if (Clock::now() >= deadline) {
      return false;
    } else {
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
    }
  }
  return true;
}

// In this order, since the number of a process that has been reaped may be given to another.
void Child::kill_and_reap() {
  kill(options_.own_group ? -id_ : id_, SIGKILL);
  TEMP_FAILURE_RETRY(waitpid(id_, &status_.emplace(), 0));
}

void replace_process(const CommandLine& command) {
  execvp(command.front().c_str(), argument_vector(command).data());
}

std::string own_program() { return std::filesystem::read_symlink("/proc/self/exe"); }

}  // namespace shardcheck::real
