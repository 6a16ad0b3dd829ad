#include <gtest/gtest.h>

#include <random>

#include "check/calls/explain.h"
#include "check/text/wording.h"
#include "engine/program.h"
#include "kernels/cpu_device.h"
#include "sim/simulator.h"
#include "tests/check/rule_model.h"

namespace shardcheck {
namespace {

// Writes a correct program, one line for each rank and call, and then damages it a little.
class ProgramMaker {
 public:
  explicit ProgramMaker(unsigned seed) : random_(seed) {
    program_.world_size = 2 + below(4);
    for (const char* name : {"a", "b"}) {
      Ranks members = Group::world(program_.world_size).members();
      while (members.size() > 2 && below(2) == 0)
        members.erase(members.begin() + below(members.size()));
      program_.groups.emplace_back(name, members);
    }
    const bool asynchronous = below(2) == 0;
    for (int left = 2 + below(6); left > 0; --left) add_operation(asynchronous || below(4) == 0);
    for (int left = below(4); left > 0; --left) damage();
    add_waits();
  }

  const Program& program() const { return program_; }

 private:
  int below(std::size_t bound) { return static_cast<int>(random_() % bound); }

  void add_line(GlobalRank rank, std::vector<ProgramCall> calls, bool batch, bool asynchronous) {
    const std::string handle = asynchronous ? std::to_string(program_.lines.size()) : "";
    program_.lines.push_back({{rank}, LineKind::kCalls, std::move(calls), batch, handle});
  }

  void add_operation(bool asynchronous) {
    ProgramCall call{.op = static_cast<Op>(below(9)), .group = below(3) - 1, .count = below(4)};
    const Ranks members =
        (call.group < 0 ? Group::world(program_.world_size) : program_.groups[call.group])
            .members();
    const std::size_t size = members.size();
    const std::size_t chosen = below(size);
    call.peer = members[chosen];
    const auto transfer = [&](Op op, std::size_t peer) {
      return ProgramCall{
          .op = op, .group = call.group, .count = call.count, .peer = members[peer % size]};
    };
    if (call.op == Op::kSend) {
      add_line(members[chosen], {transfer(Op::kSend, chosen + 1)}, below(4) == 0, asynchronous);
      add_line(members[(chosen + 1) % size], {transfer(Op::kRecv, chosen)}, false, asynchronous);
      return;
    }
    for (std::size_t i = 0; i < size; ++i) {
      const bool ring = call.op == Op::kRecv;
      const std::vector neighbours{transfer(Op::kSend, i + 1), transfer(Op::kRecv, i + size - 1)};
      add_line(members[i], ring ? neighbours : std::vector{call}, ring, asynchronous);
    }
  }

  void damage() {
    std::vector<ProgramLine>& lines = program_.lines;
    const auto line = lines.begin() + below(lines.size());
    if (line->calls.empty()) return;
    ProgramCall& call = line->calls.back();
    const int how = below(14);
    if (how == 0) call.count = below(4);
    if (how == 1) call.dtype = DType::kBf16;
    if (how == 2) call.reduce_op = ReduceOp::kMax;
    if (how == 3 || how == 4) call.peer = {below(program_.world_size + 1)};
    if (how == 5) call.group = below(3) - 1;
    if (how == 6) *line = {.ranks = line->ranks, .kind = LineKind::kFail, .message = "planted"};
    if (how == 7 || how == 8) line->ranks.clear();
    if (how > 8) std::rotate(line, line + 1, line + 1 + below(lines.end() - line));
  }

  // Some work is never waited for, and some is touched too early.
  void add_waits() {
    std::vector<ProgramLine>& lines = program_.lines;
    for (std::size_t i = 0; i < lines.size(); ++i) {
      if (lines[i].kind != LineKind::kCalls || lines[i].handle.empty()) continue;
      for (const LineKind kind : {LineKind::kWait, LineKind::kRead, LineKind::kWrite}) {
        if (below(kind == LineKind::kWait ? 2 : 30) != 0) continue;
        const ProgramLine line{.ranks = lines[i].ranks, .kind = kind, .handle = lines[i].handle};
        lines.insert(lines.begin() + i + 1 + below(lines.size() - i), line);
      }
    }
  }

  std::mt19937 random_;
  Program program_;
};

std::vector<Finding> check(const Program& program, const SimOptions& options) {
  const auto rank_main = [&](Comm& comm) {
    CpuDevice device;
    run_program(program, splits_of(program), comm, device);
  };
  return explain_histories(simulate(program.world_size, rank_main, options));
}

TEST(RandomPrograms, GetTheVerdictOfAnIndependentModel) {
  constexpr int kPrograms = 5000;
  std::map<FindingKind, int> counts;
  int clean = 0;
  for (unsigned seed = 0; seed < kPrograms; ++seed) {
    const Program program = ProgramMaker(seed).program();
    std::set<FindingKind> kinds;
    for (const Finding& finding : check(program, {.workers = 1})) {
      kinds.insert(finding.kind);
      ASSERT_NE(finding.culprits.empty(), finding.suspects.empty()) << "seed " << seed;
    }
    ASSERT_EQ(kinds, RuleModel(program).verdict()) << "seed " << seed;
    for (const FindingKind kind : kinds) ++counts[kind];
    clean += static_cast<int>(kinds.empty());
  }
  EXPECT_GT(clean, kPrograms / 5);
  for (const FindingKind kind :
       {FindingKind::kDeadlock, FindingKind::kMismatch, FindingKind::kBadRank, FindingKind::kRace,
        FindingKind::kOrderHazard, FindingKind::kRankFailed}) {
    EXPECT_GT(counts[kind], kPrograms / 100) << name_of(kind);
  }
}

TEST(RandomPrograms, GetTheSameReportOnEveryScheduler) {
  const auto report = [](const Program& program, const SimOptions& options) {
    std::string text;
    for (const Finding& finding : check(program, options)) {
      text += word(finding).message + format_ranks(finding.waiting) + "\n";
      for (const Detail& row : word(finding).details) text += row.label + row.text + "\n";
    }
    return text;
  };
  for (unsigned seed = 0; seed < 500; ++seed) {
    const Program program = ProgramMaker(seed).program();
    const std::string expected = report(program, {.workers = 1});
    ASSERT_EQ(report(program, {.workers = 2}), expected) << "seed " << seed;
    ASSERT_EQ(report(program, {.os_threads = true}), expected) << "seed " << seed;
  }
}

}  // namespace
}  // namespace shardcheck
