#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace shardcheck::traces {

// Numbers the strings of a list that starts with the empty one, such as History::strings.
class StringTable {
 public:
  std::uint32_t store(std::string_view text, std::vector<std::string>& strings) {
    if (text.empty()) return 0;
    if (const auto known = numbers_.find(text); known != numbers_.end()) return known->second;
    strings.emplace_back(text);
    return numbers_[strings.back()] = strings.size() - 1;
  }

 private:
  std::map<std::string, std::uint32_t, std::less<>> numbers_;
};

}  // namespace shardcheck::traces
