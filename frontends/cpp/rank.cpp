#include <fmt/core.h>

#include <algorithm>

#include "frontends/cpp/rank_state.h"

namespace shardcheck::api {
namespace {

Label label_of(Rank::State& state, const Caller& caller) {
  const std::string_view path = caller.file;
  state.site = fmt::format("{}:{}", path.substr(path.rfind('/') + 1), caller.line);
  return {state.step, state.site};
}

Tensor on_device(Rank::State& state, std::span<const double> values) {
  Tensor tensor = state.device.allocate(std::ssize(values), DType::kFp64);
  state.device.upload(values, tensor);
  return tensor;
}

std::vector<double> make_call(Rank::State& state, Call call, const Caller& caller) {
  call.label = label_of(state, caller);
  state.comm.mark(call.label);
  state.comm.run({&call, 1});
  return call.output.defined() ? state.device.download(call.output) : std::vector<double>{};
}

void in_place(Rank::State& state, Call call, std::span<double> values, const Caller& caller) {
  call.output = on_device(state, values);
  std::ranges::copy(make_call(state, std::move(call), caller), values.begin());
}

std::vector<double> exchange(Rank::State& state, Op op, std::span<const double> input,
                             GroupId group, const Caller& caller) {
  Call call{.op = op, .group = state.groups.at(group.index), .input = on_device(state, input)};
  std::int64_t size = call.input.size();
  if (op == Op::kAllGather) size *= call.group.size();
  if (op == Op::kReduceScatter) size /= call.group.size();
  call.output = state.device.allocate(size, DType::kFp64);
  return make_call(state, std::move(call), caller);
}

}  // namespace

int Rank::rank() const { return state_.comm.rank().value; }
int Rank::world_size() const { return state_.comm.world().size(); }

GroupId Rank::new_group(const std::vector<int>& members, Caller caller) {
  Ranks ranks;
  for (const int member : members) {
    if (member < 0 || member >= world_size()) {
      throw std::out_of_range(fmt::format("rank {} is not in a world of {}", member, world_size()));
    }
    ranks.push_back({member});
  }
  const GroupSplit split(std::to_string(state_.groups.size()), {ranks}, world_size());
  state_.comm.create_groups(split, label_of(state_, caller));
  state_.groups.push_back(split.groups().front());
  return {state_.groups.size() - 1};
}

void Rank::all_reduce(std::span<double> values, GroupId group, Reduce reduce, Caller caller) {
  constexpr std::array kOps{ReduceOp::kSum, ReduceOp::kMax, ReduceOp::kMin};
  in_place(state_,
           {.op = Op::kAllReduce,
            .group = state_.groups.at(group.index),
            .reduce_op = kOps.at(static_cast<std::size_t>(reduce))},
           values, caller);
}

void Rank::broadcast(std::span<double> values, int root, GroupId group, Caller caller) {
  in_place(state_, {.op = Op::kBroadcast, .group = state_.groups.at(group.index), .peer = {root}},
           values, caller);
}

std::vector<double> Rank::all_gather(std::span<const double> piece, GroupId group, Caller caller) {
  return exchange(state_, Op::kAllGather, piece, group, caller);
}

std::vector<double> Rank::reduce_scatter(std::span<const double> pieces, GroupId group,
                                         Caller caller) {
  return exchange(state_, Op::kReduceScatter, pieces, group, caller);
}

std::vector<double> Rank::all_to_all(std::span<const double> pieces, GroupId group, Caller caller) {
  return exchange(state_, Op::kAllToAll, pieces, group, caller);
}

void Rank::send(std::span<const double> values, int peer, Caller caller) {
  make_call(state_,
            {.op = Op::kSend,
             .group = state_.groups[0],
             .input = on_device(state_, values),
             .peer = {peer}},
            caller);
}

void Rank::recv(std::span<double> values, int peer, Caller caller) {
  in_place(state_, {.op = Op::kRecv, .group = state_.groups[0], .peer = {peer}}, values, caller);
}

void Rank::next_step() { ++state_.step; }

void Rank::report(const std::string& name, std::span<const double> values, std::size_t offset) {
  state_.on_report(
      {state_.step, name, static_cast<std::int64_t>(offset), {values.begin(), values.end()}});
}

}  // namespace shardcheck::api
