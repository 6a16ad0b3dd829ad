// Starts other programs.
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
  int end_signal = SIGTERM;  // sent when its parent dies or lets go of it
  bool own_group = true;     // so that Ctrl-C does not signal it a second time
  int output = 2;            // takes both its streams: standard output is kept for results
};

// A process that cannot outlive the thread that started it.
class Child {
 public:
  Child(const CommandLine& command, const ChildOptions& options);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  // Ends it, by force if it lingers.
  ~Child();

  // Does not block. Such as "was killed by signal 9 (Killed)".
  std::optional<std::string> ending();
  bool ends_within(Seconds limit);
  bool succeeded() const { return status_ == 0; }

 private:
  pid_t id_ = -1;
  int end_signal_;
  std::optional<int> status_;
};

struct SpawnOptions {
  std::optional<int> input;  // the descriptor of its standard input, or else /dev/null
  int output = 1;            // and of its standard output
  bool own_group = false;
};

// Starts a process that the caller must end and wait for. Returns -1, with errno set, if it cannot.
pid_t spawn(const CommandLine& command, const SpawnOptions& options);

// Returns only if the program cannot be started, with errno set.
void replace_process(const CommandLine& command);

// The file of the running program.
std::string own_program();

}  // namespace shardcheck::real
