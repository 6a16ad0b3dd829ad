#include "engine/timetable.h"

#include <algorithm>
#include <set>
#include <stdexcept>

namespace shardcheck {
namespace {

// How many forward passes a stage makes before it alternates with backward ones.
int warm_up_length(const Launch& launch, int stage) {
  const Parallel& parallel = launch.parallel;
  const int total = launch.microbatches * parallel.chunks;
  const int later_stages = parallel.pp - stage - 1;
  if (parallel.schedule == ScheduleKind::kGpipe) return total;
  if (parallel.chunks == 1) return std::min(later_stages, total);
  return std::min(2 * later_stages + (parallel.chunks - 1) * parallel.pp, total);
}

// Interleaving takes pp microbatches through each of the stage's chunks in turn.
ChunkPass nth_pass(const Parallel& parallel, int stage, bool forward, int n) {
  const int round = n / parallel.pp;
  const int place = round % parallel.chunks;
  const int local_chunk = forward ? place : parallel.chunks - 1 - place;
  return {forward, local_chunk * parallel.pp + stage,
          round / parallel.chunks * parallel.pp + n % parallel.pp};
}

std::vector<ChunkPass> order_of_work(const Launch& launch, int stage) {
  const int total = launch.microbatches * launch.parallel.chunks;
  const int warm_up = warm_up_length(launch, stage);
  std::vector<ChunkPass> order;
  for (int n = 0; n < total + warm_up; ++n) {
    if (n < total) order.push_back(nth_pass(launch.parallel, stage, true, n));
    if (n >= warm_up) order.push_back(nth_pass(launch.parallel, stage, false, n - warm_up));
  }
  return order;
}

}  // namespace

std::vector<std::vector<Turn>> make_timetable(const Launch& launch) {
  const int stages = launch.parallel.pp;
  const int chunks = stages * launch.parallel.chunks;
  const auto exists = [chunks](const ChunkPass& pass) {
    return pass.chunk >= 0 && pass.chunk < chunks;
  };
  std::vector<std::vector<ChunkPass>> orders(stages);
  for (int stage = 0; stage < stages; ++stage) orders[stage] = order_of_work(launch, stage);

  std::vector<std::vector<Turn>> timetable(stages);
  std::vector<std::size_t> next(stages);
  std::set<ChunkPass> done;
  while (done.size() < orders.front().size() * stages) {
    std::vector<Turn> turns(stages);
    for (int stage = 0; stage < stages; ++stage) {
      if (next[stage] == orders[stage].size()) continue;
      const ChunkPass& pass = orders[stage][next[stage]];
      if (exists(pass.producer()) && !done.contains(pass.producer())) continue;
      ++next[stage];
      turns[stage].work = pass;
      turns[stage].sends = stages > 1 && exists(pass.consumer());
      if (!turns[stage].sends) continue;
      turns[pass.consumer().chunk % stages].arrivals.push_back(pass.consumer());
    }
    const std::size_t before = done.size();
    for (int stage = 0; stage < stages; ++stage) {
      Turn& turn = turns[stage];
      if (turn.work) done.insert(*turn.work);
      if (turn.work || !turn.arrivals.empty()) timetable[stage].push_back(std::move(turn));
    }
    if (done.size() == before) throw std::logic_error("the pipeline schedule cannot advance");
  }
  return timetable;
}

}  // namespace shardcheck
