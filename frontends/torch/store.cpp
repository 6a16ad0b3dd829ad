#include "frontends/torch/store.h"

#include <algorithm>
#include <cstdlib>

namespace shardcheck::torch {

std::optional<std::string> Store::missing(const std::vector<std::string>& keys) const {
  for (const std::string& key : keys) {
    if (!values_.contains(key)) return key;
  }
  return std::nullopt;
}

const std::string& Store::write(const std::string& key, std::string value) {
  const auto [entry, added] = values_.try_emplace(key);
  if (added || entry->second != value) changed_ = true;
  return entry->second = std::move(value);
}

std::string Store::compare_and_set(const std::string& key, std::string_view expected,
                                   std::string_view desired) {
  const auto found = values_.find(key);
  const std::string held = found == values_.end() ? "" : found->second;
  if (held == expected) return write(key, std::string(desired));
  return found == values_.end() ? std::string(expected) : held;
}

Message Store::apply(const Message& request) {
  const Fields fields = request.fields();
  const std::string action = fields.text("action");
  const std::vector<std::string> keys = fields.texts("keys");
  const std::string_view given = request.payload;
  std::int64_t number = 0;
  std::string value;
  if (action == "set") {
    write(keys.at(0), request.payload);
  } else if (action == "append") {
    write(keys.at(0), values_[keys.at(0)] + request.payload);
  } else if (action == "get") {
    value = values_.at(keys.at(0));
  } else if (action == "add") {
    number = std::strtoll(values_[keys.at(0)].c_str(), nullptr, 10) + fields.integer("number");
    write(keys.at(0), std::to_string(number));
  } else if (action == "compare_set") {
    const auto cut = static_cast<std::size_t>(fields.integer("number"));
    value = compare_and_set(keys.at(0), given.substr(0, cut), given.substr(cut));
  } else if (action == "delete") {
    number = static_cast<std::int64_t>(values_.erase(keys.at(0)));
  } else if (action == "check") {
    number = missing(keys) ? 0 : 1;
  } else if (action == "count") {
    number = std::ranges::count_if(
        values_, [&](const auto& entry) { return entry.first.starts_with(keys.at(0)); });
  }
  return {Json{{"number", number}}, std::move(value)};
}

}  // namespace shardcheck::torch
