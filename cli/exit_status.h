#pragma once

#include <cstdint>
#include <string>

#include "core/record/result.h"

namespace shardcheck::cli {

enum class ExitStatus : std::uint8_t { kAsExpected, kNotAsExpected, kBadInput, kUndecided };

ExitStatus status_of(const Result& result);

// Bad input outranks a surprise, which outranks an undecided run.
ExitStatus worse_of(ExitStatus a, ExitStatus b);

struct Failure {
  ExitStatus status = ExitStatus::kUndecided;
  std::string message;
};

// Call inside a catch block.
Failure current_failure();

}  // namespace shardcheck::cli
