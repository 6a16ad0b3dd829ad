#pragma once

#include <functional>
#include <string>
#include <string_view>

namespace shardcheck::shell {

using Lookup = std::function<std::string(const std::string& name)>;

// The value of $((expression)), for integers with + - * / % and brackets. Anything else is unknown.
std::string evaluate_arithmetic(std::string_view expression, const Lookup& lookup);

}  // namespace shardcheck::shell
