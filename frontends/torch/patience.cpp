#include "frontends/torch/patience.h"

#include <algorithm>

namespace shardcheck::torch {
namespace {

using real::Clock;
using real::Seconds;

// After a failure the verdict is known, and the others need only time to show where they stop.
constexpr Seconds kAfterFailure{5};
// Output extends the timeout to at most this many times its length: a polling loop may print too.
constexpr int kWithOutput = 10;

}  // namespace

void Patience::note_failure() {
  has_failure_ = true;
  timeout_ = std::min(timeout_, kAfterFailure);
}

bool Patience::is_over(ForkServer& server) {
  const Clock::time_point now = Clock::now();
  if (now - std::max(last_progress_, last_output_) <= timeout_) return false;
  if (has_failure_) return true;
  Seconds quiet = now - last_progress_;
  const Message report = server.ask("activity");
  for (const Fields& process : report.fields().objects("activity")) {
    if (process.flag("is_compiling")) last_progress_ = now;
    quiet = std::min(quiet, Seconds(process.real("quiet_seconds")));
  }
  last_output_ = now - std::chrono::duration_cast<Clock::duration>(quiet);
  const Seconds idle = now - last_progress_;
  return idle > kWithOutput * timeout_ || std::min(idle, quiet) > timeout_;
}

}  // namespace shardcheck::torch
