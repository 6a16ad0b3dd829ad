#include "base/spelling.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <utility>

namespace shardcheck {
namespace {

// Longer words are compared and quoted by their start.
constexpr std::size_t kLongestWord = 80;

// Insertions, deletions, replacements and swaps of neighbours.
std::size_t edit_distance(std::string_view a, std::string_view b) {
  a = a.substr(0, kLongestWord);
  b = b.substr(0, kLongestWord);
  std::array<std::array<std::uint8_t, kLongestWord + 1>, kLongestWord + 1> cost{};
  for (std::size_t i = 0; i <= a.size(); ++i) {
    for (std::size_t j = 0; j <= b.size(); ++j) {
      int best = static_cast<int>(i + j);
      if (i > 0 && j > 0) {
        const int replace = cost[i - 1][j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1);
        best = std::min({cost[i - 1][j] + 1, cost[i][j - 1] + 1, replace});
      }
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
        best = std::min(best, cost[i - 2][j - 2] + 1);
      }
      cost[i][j] = static_cast<std::uint8_t>(best);
    }
  }
  return cost[a.size()][b.size()];
}

}  // namespace

Words split(std::string_view text, std::string_view separators) {
  Words words;
  while (!text.empty()) {
    const std::string_view piece = text.substr(0, text.find_first_of(separators));
    if (!trim(piece).empty()) words.emplace_back(trim(piece));
    text.remove_prefix(std::min(text.size(), piece.size() + 1));
  }
  return words;
}

std::string join(const Words& words, std::string_view separator) {
  return fmt::format("{}", fmt::join(words, separator));
}

bool contains(const Words& words, std::string_view word) {
  return std::find(words.begin(), words.end(), word) != words.end();
}

std::string_view trim(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  text.remove_prefix(std::min(text.size(), text.find_first_not_of(kSpace)));
  return text.substr(0, text.find_last_not_of(kSpace) + 1);
}

std::string in_quotes(std::string_view text) {
  std::string shown(text.substr(0, kLongestWord));
  std::replace(shown.begin(), shown.end(), '\0', '?');  // what() would end there
  return fmt::format("\"{}{}\"", shown, text.size() > kLongestWord ? "..." : "");
}

std::string canonical_word(std::string_view word) {
  constexpr auto kSynonyms = std::to_array<std::pair<std::string_view, std::string_view>>({
      {"bfloat16", "bf16"},
      {"float16", "fp16"},
      {"half", "fp16"},
      {"float32", "fp32"},
      {"float", "fp32"},
      {"float64", "fp64"},
      {"double", "fp64"},
      {"product", "prod"},
  });
  constexpr std::string_view kTorch = "torch.";
  std::string lower(trim(word));
  for (char& letter : lower) {
    letter =
        letter == '-' ? '_' : static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  }
  if (lower.starts_with(kTorch)) lower.erase(0, kTorch.size());
  for (const auto& [synonym, name] : kSynonyms) {
    if (lower == synonym) return std::string(name);
  }
  return lower;
}

const std::string& nearest(std::string_view word, const Words& candidates) {
  const auto distance = [&](const std::string& other) { return edit_distance(word, other); };
  return candidates.at(std::ranges::min_element(candidates, {}, distance) - candidates.begin());
}

std::optional<std::string> likely_meant(std::string_view word, const Words& candidates) {
  if (candidates.empty()) return std::nullopt;
  const std::string plain = canonical_word(word);
  for (const std::string_view form : {word, std::string_view(plain)}) {
    const std::string& best = nearest(form, candidates);
    if (edit_distance(form, best) <= std::max<std::size_t>(1, best.size() / 3)) return best;
  }
  for (const std::string& candidate : candidates) {  // "zero_stage", "num_layers"
    if (contains(split(plain, "_"), candidate)) return candidate;
  }
  return std::nullopt;
}

std::string suggestion(std::string_view word, const Words& candidates) {
  constexpr std::size_t kMostListed = 20;
  if (const auto meant = likely_meant(word, candidates)) {
    return fmt::format("did you mean {}?", in_quotes(*meant));
  }
  if (candidates.size() <= kMostListed) return "choose from " + join(candidates);
  return "the nearest is " + in_quotes(nearest(word, candidates));
}

}  // namespace shardcheck
