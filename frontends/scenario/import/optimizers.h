// The frameworks' optimizers and their options, as those of a scenario.
#pragma once

#include <string_view>

#include "frontends/scenario/import/draft.h"

namespace shardcheck::importing {

// Returns the kind that stands for the optimizer `name`; asks if there is none.
OptimizerKind put_optimizer_kind(Draft& draft, std::string_view name);

// Reads PyTorch's names for the options of `kind`, each behind any of the `prefixes`.
void copy_optimizer_options(Draft& draft, OptimizerKind kind, const Words& prefixes);
// For a config that has a key for each beta.
void copy_adam_options(Draft& draft, std::string_view prefix, double beta2);

}  // namespace shardcheck::importing
