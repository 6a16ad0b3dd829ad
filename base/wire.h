// Values as little-endian bytes, for trace files and for messages between processes.
#pragma once

#include <bit>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace shardcheck {

static_assert(std::endian::native == std::endian::little);

// The bytes are not what a WireWriter wrote.
class WireError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

template <class T>
concept WireScalar = std::is_arithmetic_v<T> || std::is_enum_v<T>;

class WireWriter {
 public:
  template <class... Fields>
  WireWriter& put(const Fields&... fields) {
    (append(fields), ...);
    return *this;
  }
  const std::string& bytes() const { return bytes_; }

 private:
  template <WireScalar T>
  void append(T value) {
    bytes_.append(reinterpret_cast<const char*>(&value), sizeof value);
  }
  void append(std::string_view text) {
    append(std::uint64_t{text.size()});
    bytes_ += text;
  }
  template <class T>
  void append(const std::vector<T>& items) {
    append(std::uint64_t{items.size()});
    for (const T& item : items) append(item);
  }

  std::string bytes_;
};

template <class... Fields>
std::string to_wire(const Fields&... fields) {
  return WireWriter().put(fields...).bytes();
}

// Throws WireError rather than read past the end, or believe a count that the bytes cannot hold.
class WireReader {
 public:
  explicit WireReader(std::string_view bytes) : rest_(bytes) {}

  template <class... Fields>
  void get(Fields&... fields) {
    (extract(fields), ...);
  }
  template <class T>
  T next() {
    T value{};
    extract(value);
    return value;
  }
  // The length of a list whose items take at least a byte each.
  std::size_t count() {
    const auto items = next<std::uint64_t>();
    require(items);
    return items;
  }
  std::string_view rest() const { return rest_; }

 private:
  void require(std::uint64_t size) const {
    if (size > rest_.size()) throw WireError("it ends too soon");
  }
  std::string_view take(std::size_t size) {
    require(size);
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return taken;
  }
  template <WireScalar T>
  void extract(T& value) {
    take(sizeof value).copy(reinterpret_cast<char*>(&value), sizeof value);
  }
  void extract(bool& value) { value = take(1)[0] != 0; }
  void extract(std::string& text) { text = take(count()); }
  template <class T>
  void extract(std::vector<T>& items) {
    items.clear();
    for (std::size_t left = count(); left > 0; --left) extract(items.emplace_back());
  }

  std::string_view rest_;
};

}  // namespace shardcheck
