// Mends the keys of a model scenario that depend on one that was cut.
#pragma once

#include <cstdint>

#include "base/json.h"
#include "core/job/job.h"

namespace shardcheck::shrink {

// Where an index goes when its axis gets shorter. Which one keeps a finding depends on the bug.
enum class Fold : std::uint8_t {
  kKeepFirst,  // those past the new end join the last
  kKeepLast,   // the axis loses its start
  kWrap,       // modulo the new length
};

// `document` is conformed, and was the scenario of `before` until it was edited. Throws InputError
// if it cannot be mended.
void refit(Json& document, const Job& before, Fold fold);

}  // namespace shardcheck::shrink
