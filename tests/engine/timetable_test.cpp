#include "engine/timetable.h"

#include <fmt/core.h>
#include <gtest/gtest.h>

namespace shardcheck {
namespace {

std::string order(ScheduleKind schedule, int chunks, int stage) {
  const Launch launch{.parallel = {.pp = 2, .schedule = schedule, .chunks = chunks},
                      .microbatches = chunks == 1 ? 4 : 2};
  const std::vector<std::vector<Turn>> timetable = make_timetable(launch);
  std::string text;
  for (const Turn& turn : timetable[stage]) {
    if (!turn.work) continue;
    text += fmt::format("{}{}", turn.work->forward ? 'F' : 'B', turn.work->microbatch);
    if (chunks > 1) text += fmt::format(".{}", turn.work->chunk);
    text += turn.sends && !turn.arrivals.empty() ? "* " : " ";
  }
  return text;
}

// A star marks a send that is batched with a receive.
TEST(Timetable, FollowsEachSchedule) {
  EXPECT_EQ(order(ScheduleKind::kGpipe, 1, 0), "F0 F1 F2 F3 B0 B1 B2 B3 ");
  EXPECT_EQ(order(ScheduleKind::kOneFOneB, 1, 0), "F0 F1 B0 F2* B1 F3* B2 B3 ");
  EXPECT_EQ(order(ScheduleKind::kOneFOneB, 1, 1), "F0 B0 F1 B1* F2 B2* F3 B3 ");
  EXPECT_EQ(order(ScheduleKind::kInterleaved, 2, 1), "F0.1* F1.1* F0.3 B0.3 F1.3 B1.3 B0.1* B1.1 ");
}

}  // namespace
}  // namespace shardcheck
