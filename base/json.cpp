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

// Receives the library's SAX events. Its own builder takes quadratic time over an object's keys.
struct Builder {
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
  bool start_object(std::size_t /*size*/) { return open(); }
  bool start_array(std::size_t /*size*/) { return open(); }
  bool end_array() { return add(std::move(close().values)); }
  bool end_object() {
    Container object = close();
    Json::object_t members;
    members.reserve(object.keys.size());  // growing would copy each member, as its key is const
    for (std::size_t index = 0; index < object.keys.size(); ++index) {
      members.emplace_back(std::move(object.keys[index]), std::move(object.values[index]));
    }
    return add(std::move(members));
  }

  bool key(std::string& name) {
    unclosed.back().keys.push_back(name);
    if (unclosed.back().seen.insert(name).second) return true;
    throw InputError(path() + ": duplicate key; keep one of the two");
  }
  bool parse_error(std::size_t read, const std::string& /*token*/, const Json::exception& error) {
    fail_at(source, std::max<std::size_t>(read, 1) - 1, syntax_cause(error.what()));
  }

  struct Container {
    Json::array_t values;
    Words keys;  // none in a list
    std::set<std::string> seen;
  };

  bool open() {
    if (unclosed.size() == kMaxNesting) throw InputError(nested_too_deep());
    unclosed.emplace_back();
    return true;
  }
  Container close() {
    Container finished = std::move(unclosed.back());
    unclosed.pop_back();
    return finished;
  }
  bool add(Json value) {
    (unclosed.empty() ? root : unclosed.back().values.emplace_back()) = std::move(value);
    return true;
  }
  std::string path() const {
    std::string text;
    for (const auto& [values, keys, seen] : unclosed) {
      text = keys.empty() ? item_path(text, values.size()) : child_path(text, keys.back());
    }
    return text;
  }

  std::string_view source;
  std::vector<Container> unclosed;
  Json root;
};

}  // namespace

std::string nested_too_deep() {
  return fmt::format("nesting is deeper than the limit of {} levels", kMaxNesting);
}

Json parse_json(std::string text) {
  blank_extensions(text);
  if (trim(text).empty()) throw InputError("the file is empty");
  Builder builder{text};
  Json::sax_parse(text, &builder);
  return std::move(builder.root);
}

std::string format_json(const Json& json) {
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

std::string minified_json(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::string describe_json(const Json& json) {
  if (json.is_number_float()) return fmt::format("{}", json.get<double>());
  if (json.is_string()) return in_quotes(json.get_ref<const std::string&>());
  if (json.is_array()) return fmt::format("a list of {}", json.size());
  return json.is_object() ? "an object" : json.dump();
}

const Json* find_member(const Json& object, std::string_view key) {
  const auto found = object.find(std::string(key));
  return found != object.end() ? &*found : nullptr;
}

std::string child_path(const std::string& path, std::string_view key) {
  return path.empty() ? std::string(key) : fmt::format("{}.{}", path, key);
}

std::string item_path(const std::string& path, std::size_t index) {
  return fmt::format("{}[{}]", path, index);
}

}  // namespace shardcheck
