#include <fmt/core.h>

#include <array>
#include <optional>

#include "frontends/dumps/limits.h"
#include "frontends/dumps/tree.h"

namespace shardcheck::traces {
namespace {

// Named as in Python's pickletools.
enum Opcode : std::uint8_t {
  kMark = '(',
  kEmptyTuple = ')',
  kStop = '.',
  kBinBytes = 'B',
  kShortBinBytes = 'C',
  kBinFloat = 'G',
  kBinInt = 'J',
  kBinInt1 = 'K',
  kBinInt2 = 'M',
  kNoneValue = 'N',
  kBinString = 'T',
  kShortBinString = 'U',
  kBinUnicode = 'X',
  kEmptyList = ']',
  kAppend = 'a',
  kAppends = 'e',
  kBinGet = 'h',
  kLongBinGet = 'j',
  kBinPut = 'q',
  kLongBinPut = 'r',
  kSetItem = 's',
  kTuple = 't',
  kSetItems = 'u',
  kEmptyDict = '}',
  kProto = 0x80,
  kTuple1 = 0x85,
  kTuple2 = 0x86,
  kTuple3 = 0x87,
  kNewTrue = 0x88,
  kNewFalse = 0x89,
  kLong1 = 0x8a,
  kLong4 = 0x8b,
  kShortBinUnicode = 0x8c,
  kBinUnicode8 = 0x8d,
  kBinBytes8 = 0x8e,
  kEmptySet = 0x8f,
  kAddItems = 0x90,
  kFrozenSet = 0x91,
  kMemoize = 0x94,
  kFrame = 0x95,
  kByteArray8 = 0x96,
};

[[noreturn]] void refuse_opcode(std::uint8_t opcode) {
  constexpr std::array<std::pair<std::uint8_t, std::string_view>, 13> kActive{{
      {'c', "GLOBAL"},
      {0x93, "STACK_GLOBAL"},
      {'R', "REDUCE"},
      {'b', "BUILD"},
      {'i', "INST"},
      {'o', "OBJ"},
      {0x81, "NEWOBJ"},
      {0x92, "NEWOBJ_EX"},
      {0x82, "EXT1"},
      {0x83, "EXT2"},
      {0x84, "EXT4"},
      {'P', "PERSID"},
      {'Q', "BINPERSID"},
  }};
  for (const auto& [code, name] : kActive) {
    if (code != opcode) continue;
    throw InputError(
        fmt::format("opcode {} would import or call Python code; only plain data is read", name));
  }
  throw InputError(fmt::format("opcode {:#04x} is not plain data of protocols 2 to 5", opcode));
}

class Unpickler {
 public:
  explicit Unpickler(std::string_view bytes) : bytes_(bytes), tree_(bytes.size()) {}

  Tree run() && {
    std::size_t start = 0;
    try {
      for (std::uint8_t opcode = 0; (opcode = unsigned_of<1>()) != kStop; start = at_) obey(opcode);
      if (stack_.size() != 1 || !marks_.empty()) throw InputError("the pickle stops unfinished");
    } catch (const CutShort&) {
      throw;
    } catch (const InputError& error) {
      throw InputError(fmt::format("byte {}: {}", start, error.what()));
    }
    tree_.root = stack_.back();
    return std::move(tree_);
  }

 private:
  using Kind = Datum::Kind;

  // clang-format off
  void obey(std::uint8_t opcode) {
    switch (opcode) {
      case kProto: return check_protocol(unsigned_of<1>());
      case kFrame: return static_cast<void>(take(8));
      case kMark: return mark();

      case kNoneValue: return push({});
      case kNewTrue: return push_integer(1);
      case kNewFalse: return push_integer(0);
      case kBinInt1: return push_integer(unsigned_of<1>());
      case kBinInt2: return push_integer(unsigned_of<2>());
      case kBinInt: return push_integer(static_cast<std::int32_t>(unsigned_of<4>()));
      case kLong1: return push_long(take(unsigned_of<1>()));
      case kLong4: return push_long(take(unsigned_of<4>()));
      case kBinFloat: take(8); return push(Datum::of(Kind::kOther));
      case kShortBinUnicode: case kShortBinString: case kShortBinBytes: return push_text<1>();
      case kBinUnicode: case kBinString: case kBinBytes: return push_text<4>();
      case kBinUnicode8: case kBinBytes8: case kByteArray8: return push_text<8>();

      case kEmptyDict: return push(tree_.add_container(Kind::kMap));
      case kEmptyList: case kEmptyTuple: case kEmptySet: return pack(0);
      case kTuple1: case kTuple2: case kTuple3: return pack(opcode - kTuple1 + 1);
      case kTuple: case kFrozenSet: return pack(count_to_mark());
      case kAppend: return fill(Kind::kList, 1);
      case kAppends: case kAddItems: return fill(Kind::kList, count_to_mark());
      case kSetItem: return fill(Kind::kMap, 2);
      case kSetItems: return fill(Kind::kMap, count_to_mark());

      case kBinPut: return remember(unsigned_of<1>());
      case kLongBinPut: return remember(unsigned_of<4>());
      case kMemoize: return remember(memo_.size());
      case kBinGet: return recall(unsigned_of<1>());
      case kLongBinGet: return recall(unsigned_of<4>());
      default: refuse_opcode(opcode);
    }
  }
  // clang-format on

  std::string_view take(std::uint64_t count) {
    if (count > bytes_.size() - at_) refuse_end();
    at_ += count;
    return {bytes_.data() + at_ - count, count};
  }
  [[noreturn]] void refuse_end() const {
    throw CutShort(fmt::format("cut short after {} bytes", bytes_.size()));
  }

  static std::uint64_t little_endian(std::string_view bytes, std::uint64_t fill = 0) {
    for (std::size_t index = bytes.size(); index-- > 0;) {
      fill = fill << 8 | static_cast<std::uint8_t>(bytes[index]);
    }
    return fill;
  }
  template <int Bytes>
  std::uint64_t unsigned_of() {
    return little_endian(take(Bytes));
  }

  static void check_protocol(std::uint64_t protocol) {
    if (protocol >= 2 && protocol <= 5) return;
    throw InputError(fmt::format("pickle protocol {} is not one of 2 to 5", protocol));
  }

  void push(Datum datum) {
    if (stack_.size() == kMostValues) refuse_size();
    stack_.push_back(datum);
  }
  void push_integer(std::int64_t number) { push(Datum::of(Kind::kInteger, number)); }
  void push_long(std::string_view bytes) {
    if (bytes.size() > sizeof(std::int64_t)) return push(Datum::of(Kind::kOther));
    const bool negative = !bytes.empty() && static_cast<signed char>(bytes.back()) < 0;
    push_integer(static_cast<std::int64_t>(little_endian(bytes, negative ? ~0ULL : 0)));
  }
  template <int LengthBytes>
  void push_text() {
    push(Datum::of(take(unsigned_of<LengthBytes>())));
  }

  void mark() {
    if (marks_.size() == kMostDepth) refuse_depth();
    marks_.push_back(stack_.size());
  }
  std::size_t count_to_mark() {
    if (marks_.empty()) throw InputError("a list or dict is closed that was never opened");
    const std::size_t count = stack_.size() - marks_.back();
    marks_.pop_back();
    return count;
  }
  std::span<const Datum> top(std::size_t count) const {
    if (count > stack_.size() - (marks_.empty() ? 0 : marks_.back())) {
      throw InputError("an opcode lacks its operands");
    }
    return std::span(stack_).last(count);
  }

  void pack(std::size_t count) {
    const Datum list = tree_.add_container(Kind::kList);
    tree_.extend(list, top(count));
    stack_.resize(stack_.size() - count);
    push(list);
  }
  void fill(Kind kind, std::size_t count) {
    const std::span<const Datum> operands = top(count + 1);
    if (operands.front().kind != kind || (kind == Kind::kMap && count % 2 != 0)) {
      throw InputError("items are added to something that cannot hold them");
    }
    tree_.extend(operands.front(), operands.subspan(1));
    stack_.resize(stack_.size() - count);
  }

  void remember(std::size_t slot) {
    if (slot > at_ + UINT8_MAX || slot >= kMostValues) {
      throw InputError(fmt::format("memo slot {} is out of range", slot));
    }
    if (slot >= memo_.size()) memo_.resize(slot + 1);
    memo_[slot] = top(1).front();
  }
  void recall(std::size_t slot) {
    if (slot >= memo_.size() || !memo_[slot]) throw InputError("an empty memo slot is read");
    push(*memo_[slot]);
  }

  std::string_view bytes_;
  std::size_t at_ = 0;
  Tree tree_;
  std::vector<Datum> stack_;
  std::vector<std::size_t> marks_;
  std::vector<std::optional<Datum>> memo_;
};

}  // namespace

Tree parse_pickle(std::string_view bytes) { return Unpickler(bytes).run(); }

}  // namespace shardcheck::traces
