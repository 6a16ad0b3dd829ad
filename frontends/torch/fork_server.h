// The Python processes that import PyTorch and fork the ranks. A fork keeps its parent's hash seed,
// so there is one process for each seed.
#pragma once

#include <deque>

#include "frontends/torch/message.h"
#include "frontends/torch/script_options.h"
#include "real/child.h"

namespace shardcheck::torch {

// For the oracle's logic pass.
struct Widening {
  Words types;          // that stand for float64
  std::string scratch;  // the first server's
};

class ForkServer {
 public:
  // Returns once the imports are done. Throws InputError or CannotRun if they fail.
  explicit ForkServer(const ScriptOptions& options, const Widening& widening = {});

  // Forks the ranks, or the one process of a `rerun` that the judge asked for. Returns their
  // channels.
  std::vector<Channel*> launch(const Json& rerun);
  // Rank 0 lives on as the oracle's judge. This ends all others, and says whether it is alive.
  bool keep_only_judge();
  Channel& judge() { return *channels_.front(); }
  // Sends `request` to each process, and joins the lists in their answers. They say nothing
  // unasked.
  Message ask(const std::string& request, Json fields = Json::object());
  const std::vector<std::string>& notes() const { return notes_; }
  const std::string& scratch() const { return scratch_; }

 private:
  struct Interpreter {
    std::optional<real::Child> process;
    // Closes first, which tells it to end its ranks and pass on the last of their output.
    std::optional<Channel> control;
  };

  void start(const ScriptOptions& options, const Widening& widening, int index, int count);
  void await_imports(Interpreter& interpreter, const ScriptOptions& options);

  std::vector<std::optional<Channel>> channels_;  // each rank's, then those of the reruns
  std::size_t launched_ = 0;
  int world_size_;
  std::deque<Interpreter> interpreters_;  // the first has rank 0 and the reruns
  std::vector<std::string> notes_;
  std::string scratch_;
};

}  // namespace shardcheck::torch
