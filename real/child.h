// Starts other programs, and watches and ends them.
#pragma once

#include <sys/types.h>

#include <csignal>
#include <optional>
#include <string>
#include <vector>

#include "real/protocol.h"

namespace shardcheck::real {

using CommandLine = std::vector<std::string>;

struct ChildOptions {
  // Sent when the thread that started it dies or lets go of it; 0 if it will notice by itself.
  int end_signal = SIGTERM;
  Seconds grace{5};  // from then until it is killed
  // Keeps Ctrl-C from signalling it a second time. Whatever it leaves in its group ends with it.
  bool own_group = true;
  std::optional<int> input;  // the descriptor of its standard input, or else /dev/null
  int output = 2;            // our own standard output is kept for results
  int errors = 2;
  std::vector<std::string> environment;  // NAME=VALUE, in place of ours
};

// A process that cannot outlive this object.
class Child {
 public:
  // Throws CannotRun if there can be no further process.
  Child(const CommandLine& command, const ChildOptions& options);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child();

  // The errno for which its program could not be started, or 0.
  int start_error() const { return start_error_; }
  // Does not block. Such as "was killed by signal 9 (Killed)".
  std::optional<std::string> ending();
  bool ends_within(Seconds limit);
  bool succeeded() const { return status_ == 0; }

 private:
  void kill_and_reap();

  ChildOptions options_;
  pid_t id_ = -1;
  int start_error_ = 0;
  std::optional<int> status_;
};

// Returns only if the program cannot be started, with errno set.
void replace_process(const CommandLine& command);

// The file of the running program.
std::string own_program();

}  // namespace shardcheck::real
