// Apart from rank.h, which code that needs no JSON includes.
#pragma once

#include "base/json.h"
#include "core/comm/rank.h"

namespace shardcheck {

inline void to_json(Json& json, GlobalRank rank) { json = rank.value; }

}  // namespace shardcheck
