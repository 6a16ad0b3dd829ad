// Each partial history tells only what its own rank noticed. Together they tell more.
#pragma once

#include <span>

#include "check/calls/run_record.h"

namespace shardcheck::calls {

// Afterwards a call is pending only if it still waits, and a record is current only if nothing
// shows otherwise. Returns, in order, the calls that their own ranks never saw end although other
// members finished them.
Calls reconcile(std::span<History> histories);

}  // namespace shardcheck::calls
