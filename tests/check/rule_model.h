// The simulator's rules, stated a second time as slow fixed-point searches over a program's text.
// It shares no code with the matcher or the call checker.
#pragma once

#include <algorithm>
#include <map>
#include <set>
#include <tuple>
#include <utility>

#include "core/job/program.h"
#include "core/record/finding.h"

namespace shardcheck {

class RuleModel {
 public:
  explicit RuleModel(const Program& program) : program_(program), ranks_(program.world_size) {
    for (bool moved = true; moved;) {
      moved = false;
      for (int rank = 0; rank < program.world_size; ++rank) moved |= step(rank);
      for (auto& [slot, members] : slots_) moved |= match(members);
    }
  }

  std::set<FindingKind> verdict() const {
    std::set<FindingKind> kinds = incidents_;
    bool stuck = false;
    std::set<std::tuple<int, int, int>> blocked;
    for (const auto& [slot, members] : slots_) {
      if (posts_[members[0]].matched) continue;
      stuck = true;
      const bool first = blocked.emplace(slot[0], slot[1], slot[2]).second;
      if (first && !agree(members)) kinds.insert(FindingKind::kMismatch);
    }
    const bool explained = kinds.size() > kinds.count(FindingKind::kRace);
    if (stuck && !explained) kinds.insert(FindingKind::kDeadlock);
    if (has_launch_cycle()) kinds.insert(FindingKind::kOrderHazard);
    return kinds;
  }

 private:
  using Slot = std::array<int, 4>;  // group, sender, receiver, position
  struct Post {
    int rank;
    const ProgramLine* line;
    ProgramCall call;
    Slot slot;
    bool matched = false;
    bool waited = false;
  };
  struct Rank {
    std::size_t line = 0;
    const ProgramLine* awaits = nullptr;
    std::map<std::array<int, 4>, int> positions;
  };

  static bool p2p(const ProgramCall& call) { return call.op == Op::kSend || call.op == Op::kRecv; }
  Ranks members(const ProgramCall& call) const {
    return (call.group < 0 ? Group::world(program_.world_size) : program_.groups[call.group])
        .members();
  }

  bool in_order(const Post& a, const Post& b) const {
    if (a.rank != b.rank || a.call.group != b.call.group) return false;
    const auto on_group = [](const Post& post) { return !p2p(post.call) || post.line->batch; };
    return (on_group(a) && on_group(b)) ||
           (p2p(a.call) && p2p(b.call) && a.call.peer == b.call.peer);
  }

  std::vector<int> posts_of(int rank, const ProgramLine* line) const {
    std::vector<int> found;
    for (int i = 0; i < std::ssize(posts_); ++i) {
      if (posts_[i].rank == rank && posts_[i].line == line) found.push_back(i);
    }
    return found;
  }

  // The earlier lines that the rank's `line` runs directly behind.
  std::set<const ProgramLine*> ahead_of(int rank, const ProgramLine* line) const {
    std::set<const ProgramLine*> lines;
    for (const int own : posts_of(rank, line)) {
      for (const Post& other : posts_) {
        if (other.line < line && in_order(other, posts_[own])) lines.insert(other.line);
      }
    }
    return lines;
  }

  bool done(int rank, const ProgramLine* line) const {
    return std::ranges::all_of(posts_of(rank, line), [&](int i) { return posts_[i].matched; });
  }

  void mark_waited(int rank, const ProgramLine* line) {
    for (const int i : posts_of(rank, line)) posts_[i].waited = true;
    for (const ProgramLine* earlier : ahead_of(rank, line)) mark_waited(rank, earlier);
  }

  const ProgramLine* named(const std::string& handle) const {
    return &*std::ranges::find_if(program_.lines, [&](const ProgramLine& line) {
      return line.kind == LineKind::kCalls && line.handle == handle;
    });
  }

  bool step(int rank) {
    Rank& state = ranks_[rank];
    if (state.awaits != nullptr) {
      if (!done(rank, state.awaits)) return false;
      mark_waited(rank, std::exchange(state.awaits, nullptr));
    }
    if (state.line >= program_.lines.size()) return false;
    const ProgramLine& line = program_.lines[state.line++];
    if (std::ranges::count(line.ranks, GlobalRank{rank}) == 0) return true;
    if (line.kind == LineKind::kCalls) post(rank, line);
    if (line.kind == LineKind::kWait) state.awaits = named(line.handle);
    if (line.kind == LineKind::kFail) end(rank, FindingKind::kRankFailed);
    if (line.kind == LineKind::kRead || line.kind == LineKind::kWrite) touch(rank, line);
    return true;
  }

  void end(int rank, FindingKind kind) {
    incidents_.insert(kind);
    ranks_[rank].line = program_.lines.size();
  }

  void touch(int rank, const ProgramLine& line) {
    for (const int i : posts_of(rank, named(line.handle))) {
      const ProgramCall& call = posts_[i].call;
      const bool is_root = call.peer.value == rank;
      const bool only_reads = call.op == Op::kSend || (call.op == Op::kBroadcast && is_root) ||
                              (call.op == Op::kReduce && !is_root);
      if (posts_[i].waited || call.count == 0 || call.op == Op::kBarrier) continue;
      if (line.kind == LineKind::kWrite || !only_reads) incidents_.insert(FindingKind::kRace);
    }
  }

  void post(int rank, const ProgramLine& line) {
    for (const ProgramCall& call : line.calls) {
      const bool has_peer = p2p(call) || call.op == Op::kBroadcast || call.op == Op::kReduce;
      const Ranks group = members(call);
      if (std::ranges::count(group, GlobalRank{rank}) == 0 ||
          (has_peer && std::ranges::count(group, call.peer) == 0)) {
        return end(rank, FindingKind::kBadRank);
      }
    }
    for (const ProgramCall& call : line.calls) {
      const bool sends = call.op == Op::kSend;
      if (call.count == 0 && !p2p(call) && call.op != Op::kAllToAll && call.op != Op::kBarrier)
        continue;
      Slot slot{call.group, -1, -1, sends};
      if (p2p(call))
        slot = {call.group, sends ? rank : call.peer.value, sends ? call.peer.value : rank, sends};
      slot[3] = ranks_[rank].positions[slot]++;
      slots_[slot].push_back(static_cast<int>(posts_.size()));
      posts_.push_back({rank, &line, call, slot});
    }
    if (line.handle.empty()) ranks_[rank].awaits = &line;
  }

  bool agree(const std::vector<int>& met) const {
    return std::ranges::all_of(met, [&](int i) {
      const ProgramCall& a = posts_[met[0]].call;
      const ProgramCall& b = posts_[i].call;
      const bool same_data = a.count == b.count && a.dtype == b.dtype;
      if (p2p(a)) return same_data;
      if (a.op != b.op || a.op == Op::kBarrier) return a.op == b.op;
      const bool rooted = a.op == Op::kBroadcast || a.op == Op::kReduce;
      const bool sums = a.op == Op::kAllReduce || a.op == Op::kReduce || a.op == Op::kReduceScatter;
      return same_data && (!rooted || a.peer == b.peer) && (!sums || a.reduce_op == b.reduce_op);
    });
  }

  bool match(const std::vector<int>& met) {
    const Post& first = posts_[met[0]];
    const std::size_t needed = p2p(first.call) ? 2 : members(first.call).size();
    if (first.matched || met.size() < needed || !agree(met)) return false;
    Slot before = first.slot;
    if (--before[3] >= 0 && !posts_[slots_.at(before)[0]].matched) return false;
    for (const int i : met) {
      for (const ProgramLine* earlier : ahead_of(posts_[i].rank, posts_[i].line)) {
        if (!done(posts_[i].rank, earlier)) return false;
      }
    }
    for (const int i : met) posts_[i].matched = true;
    return true;
  }

  bool has_launch_cycle() const {
    std::set<std::pair<Slot, Slot>> before;
    for (const Post& a : posts_) {
      for (const Post& b : posts_) {
        const bool count = a.matched && b.matched && !p2p(a.call) && !p2p(b.call);
        if (count && a.rank == b.rank && a.line < b.line) before.emplace(a.slot, b.slot);
      }
    }
    // Edges that no other edge leads to are on no cycle.
    for (std::size_t size = 0; size != before.size();) {
      size = before.size();
      std::set<Slot> reached;
      for (const auto& edge : before) reached.insert(edge.second);
      std::erase_if(before, [&](const auto& edge) { return !reached.contains(edge.first); });
    }
    return !before.empty();
  }

  const Program& program_;
  std::vector<Rank> ranks_;
  std::vector<Post> posts_;
  std::map<Slot, std::vector<int>> slots_;
  std::set<FindingKind> incidents_;
};

}  // namespace shardcheck
