#pragma once

#include <string>

#include "base/spelling.h"

namespace shardcheck::cli {

// `path` itself unless it is a folder; else the .json and .jsonc files below it, sorted, without
// hidden ones. Throws InputError if the folder cannot be searched.
Words scenario_files(const std::string& path);

}  // namespace shardcheck::cli
