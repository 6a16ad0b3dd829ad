#pragma once

#include <fnmatch.h>

#include <algorithm>
#include <string>
#include <vector>

namespace shardcheck {

// Shell patterns: `*`, `?` and `[0-3]`.
inline bool matches_any(const std::vector<std::string>& globs, const std::string& name) {
  return std::any_of(globs.begin(), globs.end(), [&name](const std::string& glob) {
    return fnmatch(glob.c_str(), name.c_str(), 0) == 0;
  });
}

}  // namespace shardcheck
