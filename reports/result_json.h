// A result as JSON.
#pragma once

#include <string>

#include "base/value.h"
#include "core/record/result.h"

namespace shardcheck::cli {

// An object with every field of `result`, and the file and command that gave it.
Value result_json(const Result& result, const std::string& file, const std::string& command);

}  // namespace shardcheck::cli
