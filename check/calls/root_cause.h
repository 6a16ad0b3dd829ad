#pragma once

#include <optional>

#include "check/calls/diagnosis.h"

namespace shardcheck::calls {

struct RootCause {
  std::optional<Diagnosis> diagnosis;  // the first deadlock or mismatch
  Ranks misled;                        // failed or passed a bad rank only as a consequence of it
};

// Ranks that wait for a failed rank give no diagnosis: the failure is their cause.
RootCause find_root_cause(const RunRecord& run);

}  // namespace shardcheck::calls
