#pragma once

#include <string>
#include <vector>

#include "core/record/history.h"

namespace shardcheck::traces {

// What a set of dumps or logs tells.
struct Evidence {
  std::vector<History> histories;    // one for each rank; none if no call is on record
  std::vector<std::string> notes;    // what it cannot show, and how to get more
  std::vector<std::string> origins;  // by rank: its file or process. May be empty.
  bool shows_trouble = false;        // so finding nothing does not clear the job
};

inline History missing_history() { return {.partial = Partial{.record = Record::kMissing}}; }

}  // namespace shardcheck::traces
