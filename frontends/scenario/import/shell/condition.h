// What a script's tests come to, where that can be told from its text.
#pragma once

#include <string>

#include "base/spelling.h"

namespace shardcheck::shell {

struct Truth {
  bool holds = true;
  std::string doubt;  // if not empty, it may hold or not, and this is the cause

  bool is_false() const { return !holds && doubt.empty(); }
};

Truth operator!(const Truth& truth);
Truth both(const Truth& a, const Truth& b);
Truth either_of(const Truth& a, const Truth& b);

// Whether a command succeeds. Only `test`, `[`, `[[`, `true` and `false` are understood.
Truth succeeds(Words command);
Truth matches_pattern(const std::string& word, const std::string& pattern);

}  // namespace shardcheck::shell
