// The one place where a finding becomes English.
#pragma once

#include <string>
#include <vector>

#include "core/record/finding.h"

namespace shardcheck {

struct Wording {
  std::string message;  // one line that stands alone
  std::vector<Detail> details;
};

Wording word(const Finding& finding);

}  // namespace shardcheck
