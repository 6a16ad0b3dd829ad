// The progress bar of `run`. It follows the scenario whose report is due next.
#pragma once

#include <fmt/core.h>

#include <mutex>

#include "cli/progress_bar.h"
#include "frontends/scenario/run/run.h"

namespace shardcheck::cli {

class RunProgress {
 public:
  RunProgress(Console& console, std::size_t scenarios) : bar_(console), scenarios_(scenarios) {}

  std::function<void(const Progress&)> listener(std::size_t scenario) {
    return [this, scenario](const Progress& at) {
      const std::scoped_lock lock(mutex_);
      if (scenario != finished_) return;
      const std::string which =
          scenarios_ > 1 ? fmt::format("scenario {}/{}, ", scenario + 1, scenarios_) : "";
      bar_.show_share((finished_ + at.share) / scenarios_,
                      fmt::format("{}{} pass, step {}/{}", which, at.pass, at.step, at.steps));
    };
  }

  // The bar stays off the screen until the result is destroyed.
  std::unique_lock<std::mutex> finish_one() {
    std::unique_lock lock(mutex_);
    ++finished_;
    bar_.wipe();
    return lock;
  }

 private:
  std::mutex mutex_;
  ProgressBar bar_;
  std::size_t scenarios_;
  std::size_t finished_ = 0;
};

}  // namespace shardcheck::cli
