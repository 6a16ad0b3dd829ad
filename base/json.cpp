#include "base/json.h"

#include <fmt/core.h>

#include <algorithm>
#include <limits>
#include <set>

#include "base/errors.h"
#include "base/spelling.h"

namespace shardcheck {
namespace {

constexpr std::size_t kNowhere = std::string::npos;

[[noreturn]] void fail_at(std::string_view text, std::size_t offset, std::string_view cause) {
  const std::string_view before = text.substr(0, offset);
  const std::string_view line = before.substr(before.rfind('\n') + 1);
  const auto starts_character = [](char byte) { return (byte & 0xC0) != 0x80; };
  throw InputError(
      fmt::format("line {}, column {}: {}", 1 + std::count(before.begin(), before.end(), '\n'),
                  1 + std::count_if(line.begin(), line.end(), starts_character), cause));
}

std::size_t closing_quote(std::string_view text, std::size_t at) {
  for (++at; at < text.size() && text[at] != '"'; ++at) {
    if (text[at] == '\\') ++at;
  }
  return at;
}

// `at` itself if no comment starts there.
std::size_t end_of_comment(std::string_view text, std::size_t at) {
  const std::string_view rest = text.substr(at);
  if (rest.starts_with("//") || rest.starts_with('#')) {
    return std::min(text.find_first_of("\r\n", at), text.size());
  }
  if (!rest.starts_with("/*")) return at;
  const std::size_t close = text.find("*/", at + 2);
  if (close == kNowhere) fail_at(text, at, "this comment is never closed");
  return close + 2;
}

// Comments, trailing commas and no-break spaces become spaces, so that errors keep their place.
void blank_extensions(std::string& text) {
  std::size_t previous = kNowhere;  // the last character that counts
  bool comma_follows_value = false;
  for (std::size_t at = 0; at < text.size(); ++at) {
    for (std::size_t i = at, end = end_of_comment(text, at); i < end; ++i) {
      if (text[i] != '\n') text[i] = ' ';
    }
    if (text.compare(at, kNoBreakSpace.size(), kNoBreakSpace) == 0) text[at] = text[at + 1] = ' ';
    const char letter = text[at];
    if (letter == ' ' || letter == '\t' || letter == '\r' || letter == '\n') continue;
    if (comma_follows_value && (letter == ']' || letter == '}')) text[previous] = ' ';
    comma_follows_value =
        letter == ',' && previous != kNowhere && text[previous] != '[' && text[previous] != '{';
    previous = at;
    if (letter == '"') at = closing_quote(text, at);
  }
}

// The library's message without its error number and position.
std::string syntax_cause(std::string_view message) {
  constexpr std::size_t kLongest = 200;
  const std::size_t dash = message.find(" - ");
  message.remove_prefix(dash != kNowhere ? dash + 3 : message.find(' ') + 1);
  if (message.find("UTF-8") != kNowhere) return "this is not UTF-8; save the file as UTF-8";
  return fmt::format("invalid JSON: {}", message.substr(0, kLongest));
}

// Receives the library's SAX events.
class Builder {
 public:
  explicit Builder(std::string_view text) : text_(text) {}
  Value take() && { return std::move(root_); }

  bool null() { return add({}); }
  bool boolean(bool flag) { return add(flag); }
  bool number_integer(std::int64_t integer) { return add(integer); }
  bool number_unsigned(std::uint64_t integer) {
    if (integer > std::numeric_limits<std::int64_t>::max())
      return add(static_cast<double>(integer));
    return add(static_cast<std::int64_t>(integer));
  }
  bool number_float(double number, const std::string& /*text*/) { return add(number); }
  bool string(std::string& text) { return add(std::move(text)); }
  static bool binary(Json::binary_t& /*bytes*/) { return false; }  // JSON text has none
  bool start_object(std::size_t /*size*/) { return open(Value::Object{}); }
  bool start_array(std::size_t /*size*/) { return open(Value::List{}); }
  bool end_object() { return close(); }
  bool end_array() { return close(); }

  bool key(std::string& name) {
    open_.back().key = name;
    if (open_.back().keys.insert(name).second) return true;
    throw InputError(path() + ": duplicate key; keep one of the two");
  }
  bool parse_error(std::size_t read, const std::string& /*token*/, const Json::exception& error) {
    fail_at(text_, std::max<std::size_t>(read, 1) - 1, syntax_cause(error.what()));
  }

 private:
  struct Container {
    Value value;
    std::string key;  // of the member being read
    std::set<std::string> keys;
  };

  bool open(Value empty) {
    if (open_.size() == kMaxNesting) throw InputError(nested_too_deep());
    open_.push_back({.value = std::move(empty)});
    return true;
  }
  bool close() {
    Value finished = std::move(open_.back().value);
    open_.pop_back();
    return add(std::move(finished));
  }
  bool add(Value value) {
    if (open_.empty()) {
      root_ = std::move(value);
    } else if (auto* list = open_.back().value.get_if<Value::List>()) {
      list->push_back(std::move(value));
    } else {
      open_.back().value.get_if<Value::Object>()->push_back({open_.back().key, std::move(value)});
    }
    return true;
  }
  std::string path() const {
    std::string text;
    for (const Container& container : open_) {
      const auto* list = container.value.get_if<Value::List>();
      text = list != nullptr ? item_path(text, list->size()) : child_path(text, container.key);
    }
    return text;
  }

  std::string_view text_;
  std::vector<Container> open_;
  Value root_;
};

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

std::string nested_too_deep() {
  return fmt::format("nesting is deeper than the limit of {} levels", kMaxNesting);
}

Value parse_json(std::string text) {
  blank_extensions(text);
  if (trim(text).empty()) throw InputError("the file is empty");
  Builder builder(text);
  Json::sax_parse(text, &builder);
  return std::move(builder).take();
}

std::string format_json(const Json& json) {
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

std::string format_json(const Value& value) { return format_json(to_library(value)); }

}  // namespace shardcheck
