// Words as people type them, and hints for those they mistype.
#pragma once

#include <charconv>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/names.h"

namespace shardcheck {

using Words = std::vector<std::string>;

constexpr std::string_view kNoBreakSpace = "\xC2\xA0";  // in text pasted from a web page

// None unless all of `digits` is a number that the type can hold.
template <class Number>
std::optional<Number> parse_number(std::string_view digits) {
  Number number{};
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), number);
  if (error != std::errc{} || end != digits.data() + digits.size()) return std::nullopt;
  return number;
}

template <NamedEnum Enum>
Words all_names() {
  const auto names = names_of(Enum{});
  return {names.begin(), names.end()};
}

// Each piece is trimmed; empty ones are dropped.
Words split(std::string_view text, std::string_view separators);
std::string join(const Words& words, std::string_view separator = ", ");
bool contains(const Words& words, std::string_view word);
std::string_view trim(std::string_view text);
// Long text is cut short.
std::string in_quotes(std::string_view text);

// Lower case, with the usual synonyms resolved: "torch.BFloat16" becomes "bf16".
std::string canonical_word(std::string_view word);

// The candidate fewest edits away, and of those the first. `candidates` is not empty.
const std::string& nearest(std::string_view word, const Words& candidates);
// The nearest, if it is near enough to be what was meant.
std::optional<std::string> likely_meant(std::string_view word, const Words& candidates);
// `did you mean "tp"?`, or else the candidates.
std::string suggestion(std::string_view word, const Words& candidates);

}  // namespace shardcheck
