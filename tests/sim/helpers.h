// Short ways to make tensors and calls in rank functions.
#pragma once

#include <cstring>
#include <vector>

#include "core/comm/comm.h"

namespace shardcheck {

using Numbers = std::vector<double>;

inline void write_values(const Tensor& tensor, const Numbers& values) {
  std::byte* bytes = tensor.access(Access::kWrite);
  with_element_type(tensor.dtype(), [&]<class T>(T) {
    for (std::size_t i = 0; i < values.size(); ++i) {
      const auto value = static_cast<T>(values[i]);
      std::memcpy(bytes + i * sizeof value, &value, sizeof value);
    }
  });
}

inline Numbers read_values(const Tensor& tensor) {
  const std::byte* bytes = tensor.access(Access::kRead);
  Numbers values;
  with_element_type(tensor.dtype(), [&](auto value) {
    for (std::int64_t i = 0; i < tensor.size(); ++i) {
      std::memcpy(static_cast<void*>(&value), bytes + i * sizeof value, sizeof value);
      values.push_back(static_cast<double>(value));
    }
  });
  return values;
}

inline Tensor tensor_of(const Numbers& values, DType dtype = DType::kFp32) {
  Tensor tensor = Tensor::on_host(std::ssize(values), dtype);
  write_values(tensor, values);
  return tensor;
}

inline Tensor zeros(std::int64_t size) { return Tensor::on_host(size, DType::kFp32); }

inline Ranks ranks(const std::vector<int>& numbers) {
  Ranks list;
  for (const int number : numbers) list.push_back({number});
  return list;
}

inline Call all_reduce(const Group& group, const Tensor& tensor, const Label& label = {}) {
  return {.op = Op::kAllReduce, .group = group, .output = tensor, .label = label};
}
inline Call broadcast(const Group& group, const Tensor& tensor, int root) {
  return {.op = Op::kBroadcast, .group = group, .output = tensor, .peer = {root}};
}
inline Call send_to(const Group& group, const Tensor& tensor, int peer, const Label& label = {}) {
  return {.op = Op::kSend, .group = group, .input = tensor, .peer = {peer}, .label = label};
}
inline Call recv_from(const Group& group, const Tensor& tensor, int peer, const Label& label = {}) {
  return {.op = Op::kRecv, .group = group, .output = tensor, .peer = {peer}, .label = label};
}

inline void run(Comm& comm, const Call& call) { comm.run({&call, 1}); }
inline Work start(Comm& comm, const Call& call) { return comm.start({&call, 1}); }

inline Group create_group(Comm& comm, const std::string& name, const std::vector<int>& members) {
  const GroupSplit split(name, {ranks(members)}, comm.world().size());
  comm.create_groups(split, {});
  return split.groups().front();
}

}  // namespace shardcheck
