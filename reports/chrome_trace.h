#pragma once

#include <string>

#include "core/record/result.h"

namespace shardcheck::cli {

// Chrome's trace format, which Perfetto opens: a process for each result, a thread for each rank.
class ChromeTrace {
 public:
  void add(const Result& result);
  std::string text() const;

 private:
  std::string events_;
  int processes_ = 0;
};

}  // namespace shardcheck::cli
