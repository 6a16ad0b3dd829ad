#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "core/record/history.h"

namespace shardcheck {

// Builds a History, storing each string and group once.
class HistoryWriter {
 public:
  History& history() { return history_; }
  const History& history() const { return history_; }

  StoredLabel store(const Label& label);
  // Appends a pending event. The reference lasts until the next one is added.
  Event& add(const Signature& signature, const Group& group, const Label& label);
  std::uint32_t event_count() const { return static_cast<std::uint32_t>(history_.events.size()); }

 private:
  std::uint32_t store(std::string_view text);
  std::uint16_t store(const Group& group);

  History history_;
  // Indices of the strings in alphabetical order: a fraction of the memory of a map.
  std::vector<std::uint32_t> sorted_strings_;
};

}  // namespace shardcheck
