#include "core/record/history_writer.h"

#include <algorithm>
#include <limits>
#include <stdexcept>

namespace shardcheck {

StoredLabel HistoryWriter::store(const Label& label) {
  return {label.step, store(label.site), store(label.subject), label.microbatch, label.instance};
}

Event& HistoryWriter::add(const Signature& signature, const Group& group, const Label& label) {
  return history_.events.emplace_back(
      Event{.signature = signature, .label = store(label), .group = store(group)});
}

std::uint32_t HistoryWriter::store(std::string_view text) {
  if (text.empty()) return 0;
  std::vector<std::string>& strings = history_.strings;
  const auto place = std::lower_bound(
      sorted_strings_.begin(), sorted_strings_.end(), text,
      [&](std::uint32_t index, std::string_view sought) { return strings[index] < sought; });
  if (place != sorted_strings_.end() && strings[*place] == text) return *place;
  strings.emplace_back(text);
  return *sorted_strings_.insert(place, static_cast<std::uint32_t>(strings.size() - 1));
}

std::uint16_t HistoryWriter::store(const Group& group) {
  std::vector<Group>& groups = history_.groups;
  const auto index = std::find(groups.begin(), groups.end(), group) - groups.begin();
  if (index > std::numeric_limits<std::uint16_t>::max()) {
    throw std::length_error("a rank can use at most 65,536 groups");
  }
  if (index == std::ssize(groups)) groups.push_back(group);
  return static_cast<std::uint16_t>(index);
}

}  // namespace shardcheck
