// A place in a conformed document, which may be absent, and knows its path for messages.
#pragma once

#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "base/json.h"
#include "base/spelling.h"
#include "core/comm/rank.h"

namespace shardcheck {

class Node {
 public:
  Node() = default;
  Node(const Json* value, std::string path) : value_(value), path_(std::move(path)) {}

  explicit operator bool() const { return value_ != nullptr; }
  const Json& value() const { return *value_; }
  const std::string& path() const { return path_; }

  Node operator[](std::string_view key) const;
  // Empty if absent.
  std::vector<Node> items() const;
  Words keys() const;

  template <class T>
  bool holds() const {
    return value_ != nullptr && value_->get_ptr<const T*>() != nullptr;
  }
  // The node is present, and its Type gives it this kind and a value that T can hold.
  template <class T>
  T as() const {
    if constexpr (NamedEnum<T>) {
      return parse_name<T>(as<std::string>()).value();
    } else if constexpr (std::is_same_v<T, GlobalRank>) {
      return {as<int>()};
    } else {
      return value_->get<T>();
    }
  }
  template <class T>
  T value_or(const T& fallback) const {
    return *this ? as<T>() : fallback;
  }
  // Leaves `target` alone if the node is absent.
  template <class T>
  void read(T& target) const {
    if (*this) target = as<T>();
  }
  template <class T>
  std::vector<T> list() const {
    std::vector<T> values;
    if (!holds<Json::array_t>()) return values;
    for (const Json& item : *value_) values.push_back(Node(&item, "").as<T>());
    return values;
  }

  // A list of indices into `count` things called `what` ("ranks"), numbered from `first`.
  std::vector<int> indices(int count, std::string_view what, int first = 0) const;
  // Sorted.
  Ranks ranks(int world_size) const;

  // The one that is present of keys that exclude each other; absent if none is.
  Node one_of(const Words& alternatives) const;
  // Refuses any key but these, as one that `owner` does not take.
  void allow_only(const Words& allowed, std::string_view owner) const;
  // Throws InputError: "path: cause".
  [[noreturn]] void fail(std::string_view cause) const;

 private:
  const Json* value_ = nullptr;
  std::string path_;
};

}  // namespace shardcheck
