#include "tools/cli/progress_bar.h"

#include <fmt/core.h>

namespace shardcheck::cli {
namespace {

constexpr std::string_view kWipeLine = "\r\x1b[K";
constexpr std::size_t kWidth = 30;
constexpr std::chrono::milliseconds kRedrawInterval(100);

}  // namespace

ProgressBar::ProgressBar(Console& console, std::size_t total) : console_(console), total_(total) {
  show(0, 0);
}

ProgressBar::~ProgressBar() {
  if (console_.is_terminal()) console_.write(kWipeLine);
}

void ProgressBar::show(std::size_t done, std::size_t failed) {
  const auto now = std::chrono::steady_clock::now();
  if (!console_.is_terminal() || total_ == 0 || now < next_draw_) return;
  next_draw_ = now + kRedrawInterval;
  const std::string filled(done * kWidth / total_, '#');
  console_.write(
      fmt::format("{}[{:.<{}}] {}/{}, {} failed", kWipeLine, filled, kWidth, done, total_, failed));
}

}  // namespace shardcheck::cli
