#pragma once

#include <string>

#include "base/json.h"

namespace shardcheck::cli {

// A result document as JUnit XML. An outcome that is not the expected one is a failure; bad input
// and an undecided run are errors.
std::string junit_xml(const Json& document);

}  // namespace shardcheck::cli
