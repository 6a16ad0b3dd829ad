// The cuts of a program scenario.
#include <algorithm>
#include <map>
#include <set>

#include "frontends/scenario/read/writer.h"
#include "frontends/scenario/shrink/search.h"

namespace shardcheck::shrink {
namespace {

using ProgramEdit = std::function<void(Program&)>;

void for_each_call(Program& program, const std::function<void(ProgramCall&)>& visit) {
  for (ProgramLine& line : program.lines) std::ranges::for_each(line.calls, visit);
}

// Drops what an edit left without a purpose: lines that nobody runs, and uses of lost handles.
void tidy(Program& program) {
  std::set<std::pair<std::string, GlobalRank>> started;
  for (ProgramLine& line : program.lines) {
    if (line.kind == LineKind::kCalls) {
      if (line.calls.empty()) line.ranks.clear();
      if (line.handle.empty()) continue;
      for (const GlobalRank rank : line.ranks) started.emplace(line.handle, rank);
    } else if (line.kind != LineKind::kFail) {
      std::erase_if(line.ranks, [&](GlobalRank rank) {
        return !started.contains({line.handle, rank});
      });
    }
  }
  std::erase_if(program.lines, [](const ProgramLine& line) { return line.ranks.empty(); });
}

// Its calls go too, unless they can move to the world.
void remove_group(Program& program, int group, bool keep_calls) {
  for (ProgramLine& line : program.lines) {
    std::erase_if(line.calls,
                  [&](const ProgramCall& call) { return call.group == group && !keep_calls; });
  }
  for_each_call(program, [group](ProgramCall& call) {
    if (call.group >= group) call.group = call.group == group ? -1 : call.group - 1;
  });
  program.groups.erase(program.groups.begin() + group);
}

// Takes the ranks [begin, end) out of a program, and closes the gap.
struct RankRemoval {
  void apply(Program& program) const {
    const Group world = Group::world(program.world_size);
    for (ProgramLine& line : program.lines) {
      line.ranks = survivors(line.ranks);
      std::erase_if(line.calls, [this](const ProgramCall& call) {
        return is_transfer(call.op) && removes(call.peer);
      });
      for (ProgramCall& call : line.calls) {
        mend(call, (call.group < 0 ? world : program.groups[call.group]).members());
      }
    }
    for (int index = static_cast<int>(program.groups.size()); index-- > 0;) {
      Group& group = program.groups[index];
      if (Ranks members = survivors(group.members()); !members.empty()) {
        group = Group(group.name(), std::move(members));
      } else {
        remove_group(program, index, /*keep_calls=*/false);
      }
    }
    program.world_size -= end - begin;
  }

  bool removes(GlobalRank rank) const { return rank.value >= begin && rank.value < end; }
  GlobalRank renumbered(GlobalRank rank) const {
    return {rank.value >= end ? rank.value - (end - begin) : rank.value};
  }
  Ranks survivors(const Ranks& ranks) const {
    Ranks kept;
    for (const GlobalRank rank : ranks) {
      if (!removes(rank)) kept.push_back(renumbered(rank));
    }
    return kept;
  }

  void mend(ProgramCall& call, const Ranks& members) const {
    if (has_root(call.op) && removes(call.peer)) {
      const Ranks heirs = survivors(members);
      if (!heirs.empty()) call.peer = heirs.front();
    } else {
      call.peer = renumbered(call.peer);
    }
    for (std::vector<std::int64_t>* counts : {&call.send_counts, &call.recv_counts}) {
      for (std::size_t index = counts->size(); index-- > 0;) {
        if (removes(members[index])) counts->erase(counts->begin() + index);
      }
    }
  }

  int begin;
  int end;
};

// Counts become 1, 2, 3... in order, so those that agreed still agree, and no others. 0 stays.
void renumber_counts(Program& program) {
  std::map<std::int64_t, std::int64_t> lowered{{0, 0}};
  const auto for_each_count = [&program](const auto& visit) {
    for_each_call(program, [&visit](ProgramCall& call) {
      if (call.send_counts.empty() && call.op != Op::kBarrier) visit(call.count);
      for (std::int64_t& count : call.send_counts) visit(count);
      for (std::int64_t& count : call.recv_counts) visit(count);
    });
  };
  for_each_count([&lowered](std::int64_t count) { lowered[count]; });
  std::int64_t next = 0;
  for (auto& entry : lowered) entry.second = next++;
  for_each_count([&lowered](std::int64_t& count) { count = lowered[count]; });
}

// Each applies to all lines at once; one line alone would make a new mismatch.
std::vector<ProgramEdit> simplifications() {
  const auto of_calls = [](void (*change)(ProgramCall&)) -> ProgramEdit {
    return [change](Program& program) { for_each_call(program, change); };
  };
  const auto of_lines = [](void (*change)(ProgramLine&)) -> ProgramEdit {
    return [change](Program& all) { std::ranges::for_each(all.lines, change); };
  };
  return {of_calls([](ProgramCall& call) { call.count = 1; }),
          renumber_counts,
          of_calls([](ProgramCall& call) { call.dtype = DType::kFp32; }),
          of_calls([](ProgramCall& call) { call.reduce_op = ReduceOp::kSum; }),
          of_lines([](ProgramLine& line) {
            if (line.kind == LineKind::kCalls) line.handle.clear();
          }),
          of_lines([](ProgramLine& line) { line.step = 0; }),
          of_lines([](ProgramLine& line) { line.site.clear(); })};
}

// Tidying may already have taken some of the range.
template <class Item>
void erase_range(std::vector<Item>& items, int begin, int end) {
  const auto clamped = [&](int at) { return items.begin() + std::min<int>(at, items.size()); };
  items.erase(clamped(begin), clamped(end));
}

}  // namespace

void cut_program(Search& search) {
  const auto best = [&]() -> auto& { return std::get<Program>(search.best().scenario.work); };
  const auto attempt = [&](const ProgramEdit& edit) {
    Program program = best();
    edit(program);
    tidy(program);
    return search.attempt(program_scenario_text(program, ""));
  };
  attempt(renumber_counts);
  drop_in_ranges(best().world_size, [&](int begin, int end) {
    return attempt([&](Program& program) { RankRemoval{begin, end}.apply(program); });
  });
  drop_in_ranges(static_cast<int>(best().lines.size()), [&](int begin, int end) {
    return attempt([&](Program& program) { erase_range(program.lines, begin, end); });
  });
  for (std::size_t line = 0; line < best().lines.size(); ++line) {
    drop_in_ranges(static_cast<int>(best().lines[line].calls.size()), [&](int begin, int end) {
      if (end - begin == std::ssize(best().lines[line].calls)) return false;  // that is the line
      return attempt([&](Program& program) { erase_range(program.lines[line].calls, begin, end); });
    });
  }
  for (int group = static_cast<int>(best().groups.size()); group-- > 0;) {
    const bool is_world = best().groups[group].size() == best().world_size;
    attempt([&](Program& program) { remove_group(program, group, is_world); });
  }
  for (const ProgramEdit& edit : simplifications()) attempt(edit);
}

}  // namespace shardcheck::shrink
