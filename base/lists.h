// Small operations on vectors.
#pragma once

#include <algorithm>
#include <functional>
#include <map>
#include <string>
#include <vector>

namespace shardcheck {

template <class T>
void append(std::vector<T>& list, const std::vector<T>& more) {
  list.insert(list.end(), more.begin(), more.end());
}

template <class T, class Predicate>
std::vector<T> filtered(std::vector<T> items, Predicate wanted) {
  std::erase_if(items, std::not_fn(wanted));
  return items;
}

template <class Items, class Function>
auto transformed(Items&& items, Function function) {
  std::vector<std::decay_t<decltype(std::invoke(function, *items.begin()))>> results;
  results.reserve(items.size());
  for (auto& item : items) results.push_back(std::invoke(function, item));
  return results;
}

// These two take sorted sets.
template <class T>
std::vector<T> without(const std::vector<T>& set, const std::vector<T>& others) {
  std::vector<T> rest;
  std::ranges::set_difference(set, others, std::back_inserter(rest));
  return rest;
}
// Words are never kept sorted; base/spelling.h searches those.
template <class T>
requires(!std::is_same_v<T, std::string>) bool contains(const std::vector<T>& set, const T& item) {
  return std::ranges::binary_search(set, item);
}

// Splits `items` into classes of equal `key_of`, in order of first appearance.
template <class T, class KeyOf>
std::vector<std::vector<T>> classes_by(const std::vector<T>& items, KeyOf key_of) {
  std::map<std::invoke_result_t<KeyOf, const T&>, std::size_t> index_of;
  std::vector<std::vector<T>> classes;
  for (const T& item : items) {
    const auto [entry, added] = index_of.try_emplace(key_of(item), classes.size());
    if (added) classes.emplace_back();
    classes[entry->second].push_back(item);
  }
  return classes;
}

}  // namespace shardcheck
