// Explains the hang of a real job from its dumps, logs or traces.
#pragma once

#include <string>
#include <vector>

#include "core/record/result.h"
#include "frontends/dumps/gather_evidence.h"

namespace shardcheck {

struct Diagnosed {
  Result result;  // its backend names the kind of evidence
  std::vector<History> histories;
  std::vector<std::string> files;  // that were used
  int ranks_on_record = 0;
  std::int64_t calls = 0;
};

// `paths` are the files and folders of one run. Throws InputError.
Diagnosed diagnose(const std::vector<std::string>& paths, const DiagnoseOptions& options = {});

}  // namespace shardcheck
