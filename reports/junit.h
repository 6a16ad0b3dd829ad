#pragma once

#include <string>

#include "base/value.h"

namespace shardcheck::cli {

// A result document as JUnit XML. An outcome that is not the expected one is a failure; bad input
// and an undecided run are errors.
std::string junit_xml(const Value& document);

}  // namespace shardcheck::cli
