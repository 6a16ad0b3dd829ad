#pragma once

#include <optional>

#include "check/calls/diagnosis.h"

namespace shardcheck::calls {

// The root cause in partial histories that `reconcile` has seen, and returned `overtaken` for.
std::optional<Diagnosis> find_partial_cause(const RunRecord& run, const Calls& overtaken);

}  // namespace shardcheck::calls
