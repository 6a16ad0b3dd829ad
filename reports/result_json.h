// A result as JSON.
#pragma once

#include <string>

#include "base/json.h"
#include "check/text/wording.h"
#include "core/record/result.h"

namespace shardcheck {
void to_json(Json& json, const Detail& detail);
}  // namespace shardcheck

namespace shardcheck::cli {

// An object with every field of `result`, and the file and command that gave it.
Json result_json(const Result& result, const std::string& file, const std::string& command);

}  // namespace shardcheck::cli
