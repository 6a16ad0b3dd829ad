// A JSON document as plain data, for frontends/torch.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/json.h"

namespace shardcheck {

struct Member;

class Value {
 public:
  using List = std::vector<Value>;
  using Object = std::vector<Member>;  // in the order written

  Value();  // null
  // NOLINTBEGIN(google-explicit-constructor): documents are written as literals
  Value(bool flag);
  Value(int integer);
  Value(std::int64_t integer);
  Value(double number);
  Value(std::string text);
  Value(std::string_view text);
  Value(const char* text);
  Value(List list);
  Value(Object object);
  // NOLINTEND(google-explicit-constructor)

  // Out of line, or every user would compile these recursive functions anew.
  Value(const Value& other);
  Value(Value&& other) noexcept;
  Value& operator=(const Value& other);
  Value& operator=(Value&& other) noexcept;
  ~Value();

  bool is_null() const { return data_.index() == 0; }
  // Null if the value is of another kind.
  template <class T>
  const T* get_if() const {
    return std::get_if<T>(&data_);
  }
  template <class T>
  T* get_if() {
    return std::get_if<T>(&data_);
  }

  // Null if this is no object, or lacks the key.
  const Value* find(std::string_view key) const;
  // These need an object. `member` adds a null one if the key is new.
  Value& member(std::string_view key);
  void erase(std::string_view key);

  // For messages: 4, "text", a list.
  std::string describe() const;

 private:
  std::variant<std::monostate, bool, std::int64_t, double, std::string, List, Object> data_;
};

struct Member {
  std::string key;
  Value value;
};

Value to_value(const Json& json);
std::string format_json(const Value& value);

}  // namespace shardcheck
