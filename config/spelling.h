// Words as people type them, and hints for those they mistype.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/names.h"

namespace shardcheck {

using Words = std::vector<std::string>;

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
