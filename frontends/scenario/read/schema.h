#pragma once

#include <string>

namespace shardcheck {

// The JSON Schema of scenario files, for editors. It knows the usual spelling of each value, and
// none of the rules that span several keys.
std::string scenario_schema();

}  // namespace shardcheck
