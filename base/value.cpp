#include "base/value.h"

#include <fmt/core.h>

#include "base/spelling.h"

namespace shardcheck {

Value::Value() = default;
Value::Value(bool flag) : data_(flag) {}
Value::Value(int integer) : data_(std::int64_t{integer}) {}
Value::Value(std::int64_t integer) : data_(integer) {}
Value::Value(double number) : data_(number) {}
Value::Value(std::string text) : data_(std::move(text)) {}
Value::Value(std::string_view text) : data_(std::string(text)) {}
Value::Value(const char* text) : data_(std::string(text)) {}
Value::Value(List list) : data_(std::move(list)) {}
Value::Value(Object object) : data_(std::move(object)) {}
Value::Value(const Value& other) = default;
Value::Value(Value&& other) noexcept = default;
Value& Value::operator=(const Value& other) = default;
Value& Value::operator=(Value&& other) noexcept = default;
Value::~Value() = default;

const Value* Value::find(std::string_view key) const {
  const auto* object = get_if<Object>();
  if (object == nullptr) return nullptr;
  for (const Member& entry : *object) {
    if (entry.key == key) return &entry.value;
  }
  return nullptr;
}

Value& Value::member(std::string_view key) {
  auto& object = std::get<Object>(data_);
  for (Member& entry : object) {
    if (entry.key == key) return entry.value;
  }
  return object.emplace_back(Member{std::string(key), {}}).value;
}

void Value::erase(std::string_view key) {
  std::erase_if(std::get<Object>(data_), [key](const Member& entry) { return entry.key == key; });
}

std::string Value::describe() const {
  if (const auto* flag = get_if<bool>()) return *flag ? "true" : "false";
  if (const auto* integer = get_if<std::int64_t>()) return std::to_string(*integer);
  if (const auto* number = get_if<double>()) return fmt::format("{}", *number);
  if (const auto* text = get_if<std::string>()) return in_quotes(*text);
  if (const auto* list = get_if<List>()) return fmt::format("a list of {}", list->size());
  return is_null() ? "null" : "an object";
}

namespace {

Json to_library(const Value& value) {
  if (const auto* flag = value.get_if<bool>()) return *flag;
  if (const auto* integer = value.get_if<std::int64_t>()) return *integer;
  if (const auto* number = value.get_if<double>()) return *number;
  if (const auto* text = value.get_if<std::string>()) return *text;
  Json json;
  if (const auto* list = value.get_if<Value::List>()) {
    json = Json::array();
    for (const Value& item : *list) json.push_back(to_library(item));
  } else if (const auto* object = value.get_if<Value::Object>()) {
    json = Json::object();
    for (const Member& member : *object) json[member.key] = to_library(member.value);
  }
  return json;
}

}  // namespace

Value to_value(const Json& json) {
  if (json.is_boolean()) return json.get<bool>();
  if (json.is_number_integer()) return json.get<std::int64_t>();
  if (json.is_number()) return json.get<double>();
  if (json.is_string()) return json.get<std::string>();
  if (json.is_null()) return {};
  Value::List items;
  Value::Object members;
  for (const auto& [key, value] : json.items()) {
    json.is_array() ? items.push_back(to_value(value)) : members.push_back({key, to_value(value)});
  }
  return json.is_array() ? Value(std::move(items)) : Value(std::move(members));
}

std::string format_json(const Value& value) { return format_json(to_library(value)); }

}  // namespace shardcheck
