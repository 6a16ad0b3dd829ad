#pragma once

#include <span>

#include "core/record/history.h"
#include "core/record/result.h"

namespace shardcheck {

// Which of a result's drawings to make. Each takes another walk over all calls.
struct Drawings {
  bool timeline = false;
  bool trace = false;
};

// Sets result.timeline and result.trace, as asked, given result.findings.
void draw_calls(std::span<const History> histories, const Drawings& wanted, Result& result);

}  // namespace shardcheck
