// The Python process that imports PyTorch once and forks every rank.
#pragma once

#include <deque>

#include "frontends/torch/message.h"
#include "frontends/torch/script_options.h"
#include "real/child.h"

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
  void start(const ScriptOptions& options, int control);
  std::optional<Message> exchange(const Message& request);

  std::deque<Channel> channels_;  // each rank's, then the reference's
  std::optional<real::Child> process_;
  // Closes first, which tells the server to end the ranks and pass on the last of their output.
  std::optional<Channel> control_;
  std::vector<std::string> notes_;
};

}  // namespace shardcheck::torch
