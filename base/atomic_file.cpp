#include "base/atomic_file.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <deque>
#include <mutex>
#include <system_error>

#include "base/errors.h"

namespace shardcheck {
namespace {

namespace fs = std::filesystem;

// Holds back Ctrl-C and its kin where they would end the process, so that no temporary file is left
// behind. A signal mask would not do: any other thread may take the signal. Handlers belong to the
// process, so the state here is static and writers take turns.
class DeferredSignals {
 public:
  DeferredSignals() : turn_(writer) {
    deferring = true;
    for (const int signal : kSignals) replace_handler(signal, SIG_DFL, defer);
  }
  ~DeferredSignals() {
    for (const int signal : kSignals) replace_handler(signal, defer, SIG_DFL);
    deferring = false;
    deliver();
  }
  DeferredSignals(const DeferredSignals&) = delete;
  DeferredSignals& operator=(const DeferredSignals&) = delete;

 private:
  using Handler = void (*)(int);
  static constexpr std::array kSignals{SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGXFSZ};

  static void replace_handler(int signal, Handler expected, Handler handler) {
    struct sigaction action {};
    if (sigaction(signal, nullptr, &action) != 0 || action.sa_handler != expected) return;
    action.sa_handler = handler;
    action.sa_flags = SA_RESTART;
    sigaction(signal, &action, nullptr);
  }
  static void defer(int signal) {
    pending = signal;
    if (!deferring) deliver();  // the write ended while this thread was on its way here
  }
  static void deliver() {
    if (const int signal = pending.exchange(0)) kill(getpid(), signal);
  }

  static inline std::mutex writer;
  static inline std::atomic<bool> deferring;
  static inline std::atomic<int> pending;
  std::lock_guard<std::mutex> turn_;
};

void require_written(const fs::path& path, int error) {
  if (error == 0) return;
  throw CannotRun(
      fmt::format("cannot write {}: {}", path.string(), std::generic_category().message(error)));
}

// This and the next return 0, or the errno of what failed.
int write_and_close(int descriptor, std::string_view bytes) {
  int error = 0;
  while (error == 0 && !bytes.empty()) {
    const ssize_t written = write(descriptor, bytes.data(), bytes.size());
    if (written >= 0) {
      bytes.remove_prefix(static_cast<std::size_t>(written));
    } else if (errno != EINTR) {
      error = errno;
    }
  }
  return close(descriptor) != 0 && error == 0 ? errno : error;
}

int write_in_place(const fs::path& path, std::string_view bytes) {
  const int descriptor = open(path.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC);
  return descriptor < 0 ? errno : write_and_close(descriptor, bytes);
}

// A file's new contents, beside it under a hidden name until they are put in place.
class StagedFile {
 public:
  StagedFile(fs::path path, fs::path target) : path_(std::move(path)), target_(std::move(target)) {}
  StagedFile(const StagedFile&) = delete;
  StagedFile& operator=(const StagedFile&) = delete;
  ~StagedFile() {
    if (!temporary_.empty()) unlink(temporary_.c_str());
  }

  // `number` tells apart the files that are staged together.
  void write(std::string_view bytes, std::size_t number) {
    for (int attempt = 0;; ++attempt) {
      const fs::path name = target_.parent_path() /
                            fmt::format(".shardcheck-{}-{}-{}.tmp", getpid(), number, attempt);
      const int descriptor = open(name.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
      if (descriptor < 0 && errno == EEXIST) continue;
      if (descriptor < 0) return require_written(path_, errno);
      temporary_ = name;
      struct stat replaced {};
      if (stat(target_.c_str(), &replaced) == 0) fchmod(descriptor, replaced.st_mode & 0777);
      return require_written(path_, write_and_close(descriptor, bytes));
    }
  }

  void put_in_place() {
    if (std::rename(temporary_.c_str(), target_.c_str()) != 0) require_written(path_, errno);
    temporary_.clear();
  }

 private:
  fs::path path_;  // as the user gave it
  fs::path target_;
  fs::path temporary_;
};

// The first two may lead to a regular file, which the shell that opened it must keep.
bool is_stream(const fs::path& path) {
  std::error_code ignored;
  return path.native().starts_with("/dev/std") || path.native().starts_with("/dev/fd/") ||
         fs::is_other(path, ignored);
}

// The file that a symbolic link points to is replaced, not the link.
fs::path link_target(const fs::path& path) {
  std::error_code error;
  const fs::path target = fs::canonical(path, error);
  return error ? path : target;
}

}  // namespace

void write_file_atomically(const fs::path& path, std::string_view bytes) {
  if (is_stream(path)) return require_written(path, write_in_place(path, bytes));
  write_files_atomically({{path, bytes}}, {});
}

void write_files_atomically(const std::map<fs::path, std::string_view>& files,
                            const std::vector<fs::path>& outdated) {
  const DeferredSignals deferred;
  std::deque<StagedFile> staged;
  for (const auto& [path, bytes] : files) {
    const std::size_t number = staged.size();
    staged.emplace_back(path, link_target(path)).write(bytes, number);
  }
  for (StagedFile& file : staged) file.put_in_place();
  for (const fs::path& path : outdated) {
    if (!files.contains(path) && unlink(path.c_str()) != 0) require_written(path, errno);
  }
}

}  // namespace shardcheck
