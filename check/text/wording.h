// The one place where a finding becomes English.
#pragma once

#include <string>
#include <vector>

#include "core/record/finding.h"

namespace shardcheck {

// One row of a finding's explanation.
struct Detail {
  std::string label;  // "ranks 0-1 (pp=0)", "cause"
  std::string text;
};

struct Wording {
  std::string message;  // one line that stands alone
  std::vector<Detail> details;
};

Wording word(const Finding& finding);

// One row a frame, of the first `most` stacks.
std::vector<Detail> stack_rows(const std::vector<SharedStack>& stacks, std::size_t most);

}  // namespace shardcheck
