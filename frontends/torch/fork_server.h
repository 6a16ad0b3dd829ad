// The Python processes that import PyTorch and fork the ranks. A fork keeps its parent's hash seed,
// so there is one process for each seed; in a launcher's job, one for each rank.
#pragma once

#include <deque>
#include <memory>

#include "frontends/torch/interpreter.h"
#include "frontends/torch/launched_job.h"

namespace shardcheck::torch {

class ForkServer {
 public:
  // Both return once the imports are done, and throw InputError or CannotRun if they fail.
  // An extra launch's imports go on beside other work, and `launch` awaits them.
  explicit ForkServer(const ScriptOptions& options, const ExtraLaunch& extra = {});
  ForkServer(const ScriptOptions& options, Followers& followers);

  // Forks the ranks, or the one process of a `rerun` that the judge asked for. Returns their
  // channels.
  std::vector<Channel*> launch(const Json& rerun);
  // Rank 0 lives on as the oracle's judge. This ends all others, and says whether it is alive.
  bool keep_only_judge();
  Channel& judge() { return *channels_.front(); }
  // Sends `request` to each process, and joins the lists in their answers. They say nothing
  // unasked. A rank whose machine no longer answers is among the "exits".
  Message ask(const std::string& request, Json fields = Json::object());
  // The server of the oracle's logic pass, in which `types` stand for float64. Frameworks keep
  // types in their tables, so it imports them anew, and can start on that while the ranks run.
  void start_widened(const Words& types);
  std::unique_ptr<ForkServer> take_widened(const Words& types);
  Backend backend() const { return backend_; }
  const std::vector<std::string>& notes() const { return notes_; }
  const std::string& scratch() const { return scratch_; }

 private:
  void await_imports();

  std::vector<std::optional<Channel>> channels_;  // each rank's, then those of the reruns
  std::size_t launched_ = 0;
  ScriptOptions options_;
  bool has_imported_ = false;
  std::deque<Interpreter> interpreters_;  // the first has rank 0 and the reruns
  Backend backend_ = Backend::kSim;
  std::vector<std::string> notes_;
  std::string scratch_;
  // These end first, since the logic pass's files are in `scratch_`.
  std::optional<real::Descriptor> forker_;
  std::unique_ptr<ForkServer> widened_;
  Words widened_types_;
};

}  // namespace shardcheck::torch
