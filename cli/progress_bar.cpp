#include "cli/progress_bar.h"

#include <fmt/core.h>

#include <utility>

namespace shardcheck::cli {
namespace {

constexpr std::string_view kWipeLine = "\r\x1b[K";
constexpr std::size_t kWidth = 30;
constexpr std::chrono::milliseconds kRedrawInterval(100);
constexpr std::chrono::milliseconds kPatience(250);

}  // namespace

ProgressBar::ProgressBar(Console& console)
    : console_(console), next_draw_(std::chrono::steady_clock::now() + kPatience) {}

ProgressBar::ProgressBar(Console& console, std::size_t total) : console_(console), total_(total) {
  show(0, 0);
}

void ProgressBar::show(std::size_t done, std::size_t failed) {
  if (total_ == 0) return;
  show_share(1.0 * done / total_, fmt::format("{}/{}, {} failed", done, total_, failed));
}

void ProgressBar::show_share(double share, std::string_view caption) {
  const auto now = std::chrono::steady_clock::now();
  if (!console_.is_terminal() || now < next_draw_) return;
  next_draw_ = now + kRedrawInterval;
  drawn_ = true;
  const std::string filled(static_cast<std::size_t>(share * kWidth), '#');
  console_.write(fmt::format("{}[{:.<{}}] {}", kWipeLine, filled, kWidth, caption));
}

void ProgressBar::wipe() {
  if (std::exchange(drawn_, false)) console_.write(kWipeLine);
}

}  // namespace shardcheck::cli
