// The Python process that imports PyTorch once and forks every rank.
#pragma once

#include <sys/types.h>

#include <deque>

#include "frontends/torch/channel.h"
#include "frontends/torch/script_options.h"

namespace shardcheck::torch {

enum class Role : std::uint8_t {
  kRanks,
  kReference,  // the single process that the ranks are compared with
};

class ForkServer {
 public:
  // Returns once the imports are done. Throws InputError or CannotRun if they fail.
  explicit ForkServer(const ScriptOptions& options);

  // Forks the processes of `role`, and returns their channels by rank.
  std::vector<Channel*> launch(Role role);
  // Sends `request`, and waits for the answer. The server says nothing unasked.
  Message ask(const std::string& request);
  const std::vector<std::string>& notes() const { return notes_; }

 private:
  // Ends the server and all that it started.
  struct Process {
    pid_t id = -1;
    Channel* control = nullptr;
    ~Process();
  };

  Channel& control() { return channels_.front(); }
  std::optional<Message> await_answer();

  std::deque<Channel> channels_;  // the control channel, each rank's, then the reference's
  Process process_;
  std::vector<std::string> notes_;
};

}  // namespace shardcheck::torch
