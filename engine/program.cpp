#include "engine/program.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <stdexcept>

#include "base/lists.h"

namespace shardcheck {
namespace {

struct ProgramRun {
  void run_line(const ProgramLine& line) {
    const Label label{.step = line.step, .site = line.site};
    comm.mark(label);
    switch (line.kind) {
      case LineKind::kCalls:
        return make_calls(line, label);
      case LineKind::kWait:
        return comm.wait(started(line.handle).work);
      case LineKind::kRead:
      case LineKind::kWrite:
        return touch_buffers(line);
      case LineKind::kFail:
        throw std::runtime_error(line.message);
    }
  }

  struct Started {
    std::vector<Call> calls;
    Work work;
  };

  void make_calls(const ProgramLine& line, const Label& label) {
    std::vector<Call> calls;
    for (const ProgramCall& spec : line.calls) {
      Call& call = calls.emplace_back(make_call(spec));
      call.label = label;
      call.batched = line.batch;
    }
    if (line.handle.empty()) return comm.run(calls);
    const Work work = comm.start(calls);
    by_handle.insert_or_assign(line.handle, Started{std::move(calls), work});
  }

  Call make_call(const ProgramCall& spec) {
    Call call{.op = spec.op,
              .group = spec.group < 0 ? comm.world() : program.groups.at(spec.group),
              .reduce_op = spec.reduce_op,
              .peer = spec.peer,
              .send_counts = spec.send_counts,
              .recv_counts = spec.recv_counts};
    const auto buffer = [&](std::int64_t size) { return device.allocate(size, spec.dtype); };
    const auto all_pieces = [&](const std::vector<std::int64_t>& counts) {
      return buffer(counts.empty() ? spec.count * call.group.size()
                                   : std::reduce(counts.begin(), counts.end()));
    };
    const bool is_exchange = spec.op == Op::kAllToAll;
    if (is_exchange || spec.op == Op::kReduceScatter) {
      call.input = all_pieces(spec.send_counts);
    } else if (spec.op == Op::kSend || spec.op == Op::kAllGather) {
      call.input = buffer(spec.count);
    }
    if (is_exchange || spec.op == Op::kAllGather) {
      call.output = all_pieces(spec.recv_counts);
    } else if (spec.op != Op::kSend && spec.op != Op::kBarrier) {
      call.output = buffer(spec.count);
    }
    return call;
  }

  void touch_buffers(const ProgramLine& line) {
    for (const Call& call : started(line.handle).calls) {
      for (const Tensor& buffer : {call.input, call.output}) {
        if (buffer.size() == 0) continue;
        if (line.kind == LineKind::kRead) {
          device.download(buffer);
        } else {
          device.upload(std::vector<double>(buffer.size(), 1), buffer);
        }
      }
    }
  }

  const Started& started(const std::string& handle) const {
    const auto found = by_handle.find(handle);
    if (found != by_handle.end()) return found->second;
    throw std::invalid_argument(fmt::format("this rank started no call named \"{}\"", handle));
  }

  const Program& program;
  Comm& comm;
  Device& device;
  std::map<std::string, Started> by_handle;
};

}  // namespace

std::vector<GroupSplit> splits_of(const Program& program) {
  return transformed(program.groups, [&program](const Group& group) {
    return GroupSplit(group.name(), {group.members()}, program.world_size);
  });
}

void run_program(const Program& program, std::span<const GroupSplit> splits, Comm& comm,
                 Device& device) {
  for (const GroupSplit& split : splits) comm.create_groups(split, {.subject = split.name()});
  ProgramRun run{program, comm, device};
  for (const ProgramLine& line : program.lines) {
    if (std::binary_search(line.ranks.begin(), line.ranks.end(), comm.rank())) run.run_line(line);
  }
}

}  // namespace shardcheck
