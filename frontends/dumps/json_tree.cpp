#include <fmt/core.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "frontends/dumps/limits.h"
#include "frontends/dumps/tree.h"

namespace shardcheck::traces {
namespace {

// The handler of nlohmann's event parser.
class TreeBuilder {
 public:
  explicit TreeBuilder(std::size_t bytes) : bytes_(bytes), tree_(bytes) {}

  Tree take() && {
    tree_.root = stack_.back();
    return std::move(tree_);
  }

  bool null() { return push({}); }
  bool boolean(bool value) { return number_integer(static_cast<std::int64_t>(value)); }
  bool number_integer(std::int64_t value) { return push(Datum::of(Kind::kInteger, value)); }
  bool number_unsigned(std::uint64_t value) {
    return number_integer(static_cast<std::int64_t>(value));
  }
  // Tools that hold every number as a double write 8 as 8.0.
  bool number_float(double value, const std::string& /*spelling*/) {
    const bool whole = std::abs(value) < 0x1p53 && value == std::floor(value);
    return whole ? number_integer(static_cast<std::int64_t>(value)) : push(Datum::of(Kind::kOther));
  }
  bool string(const std::string& text) { return push(tree_.keep_text(text)); }
  bool key(const std::string& text) { return string(text); }
  bool binary(const nlohmann::json::binary_t& /*bytes*/) { return null(); }
  bool start_object(std::size_t /*size*/) { return open(); }
  bool start_array(std::size_t /*size*/) { return open(); }
  bool end_object() { return close(Kind::kMap); }
  bool end_array() { return close(Kind::kList); }

  bool parse_error(std::size_t position, const std::string& /*token*/,
                   const std::exception& error) const {
    if (position > bytes_) throw CutShort(fmt::format("cut short after {} bytes", bytes_));
    std::string_view message = error.what();
    message.remove_prefix(message.find("] ") + 2);  // the library's own error code
    throw InputError(std::string(message.substr(0, kLongestName)));
  }

 private:
  using Kind = Datum::Kind;

  bool push(Datum datum) {
    if (stack_.size() == kMostValues) refuse_size();
    stack_.push_back(datum);
    return true;
  }
  bool open() {
    if (opened_at_.size() == kMostDepth) refuse_depth();
    opened_at_.push_back(stack_.size());
    return true;
  }
  bool close(Kind kind) {
    const Datum container = tree_.add_container(kind);
    tree_.extend(container, std::span(stack_).subspan(opened_at_.back()));
    stack_.resize(opened_at_.back());
    opened_at_.pop_back();
    return push(container);
  }

  std::size_t bytes_;
  Tree tree_;
  std::vector<Datum> stack_;
  std::vector<std::size_t> opened_at_;
};

}  // namespace

Tree parse_json_tree(std::string_view text) {
  TreeBuilder builder(text.size());
  nlohmann::json::sax_parse(text.begin(), text.end(), &builder,
                            nlohmann::json::input_format_t::json,
                            /*strict=*/true, /*ignore_comments=*/true);
  return std::move(builder).take();
}

}  // namespace shardcheck::traces
