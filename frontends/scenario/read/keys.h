// Every key of a scenario file, with its type.
#pragma once

#include "frontends/scenario/read/type.h"

namespace shardcheck {

const Type& scenario_type();

Words axis_names();
Words site_names();
Words float_type_names();

}  // namespace shardcheck
