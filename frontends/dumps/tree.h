// Plain data, as a pickle or a JSON file holds it. A dump has a value for every few bytes, so
// values live in one array and text stays where it was read.
#pragma once

#include <cstdint>
#include <deque>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/errors.h"

namespace shardcheck::traces {

// The data is sound as far as it goes, as when its writer was killed.
class CutShort : public InputError {
 public:
  using InputError::InputError;
};

// Runs `read`, and puts `place` before its complaints.
template <class Read>
auto naming(const std::string& place, Read read) {
  try {
    return read();
  } catch (const CutShort& error) {
    throw CutShort(place + ": " + error.what());
  } catch (const InputError& error) {
    throw InputError(place + ": " + error.what());
  }
}

struct Datum {
  enum class Kind : std::uint8_t { kNone, kInteger, kOther, kText, kList, kMap };

  Kind kind = Kind::kNone;
  std::uint32_t length = 0;  // of text
  union {
    std::int64_t number = 0;  // an integer or boolean, or the index of a list or map
    const char* characters;
  };

  static Datum of(Kind kind, std::int64_t number = 0) { return {kind, 0, {number}}; }
  // `text` must outlive the datum.
  static Datum of(std::string_view text) {
    Datum datum{Kind::kText, static_cast<std::uint32_t>(text.size())};
    datum.characters = text.data();
    return datum;
  }

  bool is_container() const { return kind >= Kind::kList; }
  std::string_view text() const {
    return kind == Kind::kText ? std::string_view(characters, length) : std::string_view();
  }
};

// Every method throws InputError past a limit.
class Tree {
 public:
  explicit Tree(std::size_t source_bytes);

  Datum root;

  Datum add_container(Datum::Kind kind);
  // A map's items are its keys and values in turn.
  void extend(Datum container, std::span<const Datum> items);
  Datum keep_text(std::string_view text);

  // Empty unless `container` is of that kind.
  std::span<const Datum> items(Datum container, Datum::Kind kind = Datum::Kind::kList);
  // None if the key is absent.
  Datum find(Datum map, std::string_view key);
  // A pickle can name one large value many times, so reading is rationed by the source's size.
  void spend(std::size_t effort);

 private:
  struct Container {
    std::uint32_t begin = 0;
    std::uint32_t size = 0;
    std::uint32_t capacity = 0;
    std::uint32_t depth = 1;
  };

  std::vector<Container> containers_;
  std::vector<Datum> items_;
  std::deque<std::string> texts_;
  std::size_t effort_left_;
};

[[noreturn]] void refuse_size();
[[noreturn]] void refuse_depth();

// Protocols 2 to 5. Refuses every opcode that imports or calls. The tree points into `bytes`.
Tree parse_pickle(std::string_view bytes);

Tree parse_json_tree(std::string_view text);

}  // namespace shardcheck::traces
