// Refusals of sizes, which quote the figures. Those named require_ throw InputError.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace shardcheck {

// A number and the key that it comes from.
struct Size {
  std::string key;
  std::int64_t value = 0;
};

// "model.heads 6 is not divisible by parallel.tp 4", then `reason`.
void require_divisible(const Size& size, const Size& divisor, std::string_view reason = "");
// `amount` is a double so that a product of sizes cannot overflow.
void require_within_limit(std::string_view what, double amount, std::int64_t limit,
                          std::string_view unit);
// For a key, a name or a glob, which `what` calls it.
void require_short(std::string_view what, std::string_view name);

constexpr std::int64_t round_up(std::int64_t value, std::int64_t multiple) {
  return (value + multiple - 1) / multiple * multiple;
}

}  // namespace shardcheck
