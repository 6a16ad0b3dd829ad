#include "frontends/dumps/spelling.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>

#include "core/record/history.h"
#include "frontends/dumps/limits.h"
#include "frontends/dumps/scan.h"

namespace shardcheck::traces {
namespace {

std::optional<DType> type_named(std::string_view name) {
  constexpr std::array<std::string_view, 7> kInOrderOfDType{"Double", "Float", "BFloat16", "Half",
                                                            "Long",   "Int",   "Byte"};
  const auto* found = std::find(kInOrderOfDType.begin(), kInOrderOfDType.end(), name);
  if (found == kInOrderOfDType.end()) return std::nullopt;
  return static_cast<DType>(found - kInOrderOfDType.begin());
}

}  // namespace

Operation operation_named(std::string_view name) {
  // A name comes before those that it starts with.
  constexpr std::array<std::pair<std::string_view, Op>, 10> kPrefixes{{
      {"allreducebarrier", Op::kBarrier},
      {"barrier", Op::kBarrier},
      {"allreduce", Op::kAllReduce},
      {"allgather", Op::kAllGather},
      {"alltoall", Op::kAllToAll},
      {"reducescatter", Op::kReduceScatter},
      {"reduce", Op::kReduce},
      {"broadcast", Op::kBroadcast},
      {"send", Op::kSend},
      {"recv", Op::kRecv},
  }};
  name = name.substr(0, kLongestName);
  const std::string letters = letters_of(name, "_");
  for (const auto& [prefix, op] : kPrefixes) {
    if (letters.starts_with(prefix)) return {op};
  }
  if (letters == "gather") return {Op::kReduce, letters};
  if (letters == "scatter") return {Op::kBroadcast, letters};
  // Of all collectives, a broadcast that ends proves the least about the other members.
  return {Op::kBroadcast, name.empty() ? "unnamed" : std::string(name)};
}

RecordedCall record_call(const Operation& operation, std::optional<std::int64_t> count,
                         std::string_view type) {
  RecordedCall call{
      {.peer = has_root(operation.op) ? kUnknownRoot : GlobalRank{}, .op = operation.op}};
  if (operation.op == Op::kBarrier) return call;
  const std::optional<DType> dtype = type_named(type);
  call.signature.count = count.value_or(0);
  call.signature.dtype = dtype.value_or(DType::kUint8);
  if (count && dtype && operation.own_name.empty()) return call;

  type = dtype ? name_of(*dtype) : type.substr(0, kLongestName);
  call.description = operation.own_name.empty() ? name_of(operation.op) : operation.own_name;
  if (count) {
    call.description += fmt::format("({} {}{})", *count, type.empty() ? "elements" : "x ", type);
  } else if (!type.empty()) {
    call.description += fmt::format("({})", type);
  }
  return call;
}

}  // namespace shardcheck::traces
