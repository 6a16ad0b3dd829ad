// Every key of a scenario file, with its type.
#pragma once

#include "config/type.h"

namespace shardcheck {

const Type& scenario_type();

Words site_names();
Words float_type_names();

}  // namespace shardcheck
