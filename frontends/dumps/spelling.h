// Other tools' names for operations and types.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "core/comm/signature.h"

namespace shardcheck::traces {

struct Operation {
  Op op = Op::kBarrier;  // or the nearest in how it waits
  std::string own_name;  // if it has no Op, such as "gather"
};

// Takes the names of the Flight Recorder ("_all_gather_base"), the watchdog and NCCL alike.
Operation operation_named(std::string_view name);

// A call as its record has it.
struct RecordedCall {
  Signature signature;
  std::string description;  // empty if the signature says it all
};

// `type` is one of PyTorch's C++ names, or empty if unknown. Without a `count`, members may
// rightly differ in size.
RecordedCall record_call(const Operation& operation, std::optional<std::int64_t> count,
                         std::string_view type);

}  // namespace shardcheck::traces
