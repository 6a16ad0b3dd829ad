#include "frontends/dumps/tree.h"

#include <fmt/core.h>

#include <algorithm>

#include "frontends/dumps/limits.h"

namespace shardcheck::traces {
namespace {

constexpr std::size_t kEffortPerByte = 32;
constexpr std::size_t kLeastEffort = 1 << 20;
constexpr std::size_t kUsualBytesPerValue = 3;

}  // namespace

void refuse_size() { throw InputError(fmt::format("more than {} values, the limit", kMostValues)); }

void refuse_depth() {
  throw InputError(fmt::format("nested more than {} deep, the limit", kMostDepth));
}

Tree::Tree(std::size_t source_bytes) : effort_left_(kLeastEffort + kEffortPerByte * source_bytes) {
  if (source_bytes > kMostDumpBytes) {
    throw InputError(fmt::format("larger than {} MiB, the limit", kMostDumpBytes >> 20));
  }
  items_.reserve(std::min(source_bytes / kUsualBytesPerValue, kMostValues));
}

Datum Tree::add_container(Datum::Kind kind) {
  if (containers_.size() == kMostValues) refuse_size();
  containers_.emplace_back();
  return Datum::of(kind, std::ssize(containers_) - 1);
}

void Tree::extend(Datum container, std::span<const Datum> items) {
  Container& target = containers_[container.number];
  for (const Datum& item : items) {
    if (!item.is_container()) continue;
    target.depth = std::max(target.depth, containers_[item.number].depth + 1);
  }
  if (target.depth > kMostDepth) refuse_depth();

  const std::size_t size = target.size + items.size();
  if (size > target.capacity) {
    const std::size_t begin = items_.size();
    const std::size_t capacity = std::max(size, 2 * std::size_t{target.size});
    if (begin + capacity > kMostValues) refuse_size();
    items_.resize(begin + capacity);
    std::copy_n(items_.data() + target.begin, target.size, items_.data() + begin);
    target.begin = begin;
    target.capacity = capacity;
  }
  std::copy(items.begin(), items.end(), items_.data() + target.begin + target.size);
  target.size = size;
}

Datum Tree::keep_text(std::string_view text) {
  constexpr std::size_t kBlockBytes = 1 << 16;
  if (texts_.empty() || texts_.back().size() + text.size() > texts_.back().capacity()) {
    texts_.emplace_back().reserve(std::max(kBlockBytes, text.size()));
  }
  std::string& block = texts_.back();
  block += text;
  return Datum::of(std::string_view(block).substr(block.size() - text.size()));
}

std::span<const Datum> Tree::items(Datum container, Datum::Kind kind) {
  if (container.kind != kind) return {};
  const Container& found = containers_[container.number];
  spend(found.size);
  return {items_.data() + found.begin, found.size};
}

Datum Tree::find(Datum map, std::string_view key) {
  const std::span<const Datum> pairs = items(map, Datum::Kind::kMap);
  for (std::size_t index = 0; index < pairs.size(); index += 2) {
    if (pairs[index].text() == key) return pairs[index + 1];
  }
  return {};
}

void Tree::spend(std::size_t effort) {
  if (effort > effort_left_) {
    throw InputError(fmt::format(
        "its shared values expand to more than {} times its size, the limit", kEffortPerByte));
  }
  effort_left_ -= effort;
}

}  // namespace shardcheck::traces
