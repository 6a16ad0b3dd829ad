#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>
#include <sstream>

#include "base/errors.h"
#include "base/random.h"
#include "base/wire.h"
#include "check/calls/compare_calls.h"
#include "check/calls/explain.h"
#include "check/calls/reopen.h"
#include "check/text/wording.h"
#include "core/job/trace_file.h"
#include "core/record/history_codec.h"
#include "real/gpu_sharing.h"
#include "real/watchdog.h"
#include "sim/simulator.h"
#include "tests/conformance/suites.h"
#include "tests/sim/helpers.h"

namespace shardcheck {
namespace {

namespace fs = std::filesystem;

void run_cases(real::Library library, const std::string& transport,
               std::span<const conformance::Case> cases, int world_size) {
  const fs::path folder = fs::path(real::own_program()).parent_path();
  const real::RankProgram program{library, folder / ("conformance-rank-" + transport)};
  if (!fs::exists(program.path)) GTEST_SKIP() << "not built: " << program.path;
  if (const auto obstacle = transport == "nccl" ? real::probe(program) : std::nullopt) {
    GTEST_SKIP() << *obstacle;
  }
  real::WorkerGroup workers(program, world_size);
  for (const conformance::Case& each : cases) {
    SCOPED_TRACE(each.name);
    const real::LaunchOutcome outcome = real::watch_launch(
        workers,
        {.world_size = world_size, .order = each.name, .reconcile = reopen_unmatched_calls});
    for (const History& history : outcome.histories) {
      EXPECT_TRUE(history.finished() && history.races.empty())
          << history.failure << outcome.network_error;
    }
    ASSERT_TRUE(workers.intact());
  }
}

void run_suites(real::Library library, const std::string& transport) {
  run_cases(library, transport, conformance::comm_cases(), conformance::kWorldSize);
  run_cases(library, transport, conformance::device_cases(), 1);
}

TEST(Conformance, OnMpi) { run_suites(real::Library::kMpi, "mpi"); }
TEST(Conformance, OnTheDoubleOfNcclAndCuda) { run_suites(real::Library::kNccl, "double"); }
TEST(Conformance, OnGpus) {
  run_cases(real::Library::kNccl, "nccl", conformance::comm_cases(), conformance::kWorldSize);
}
TEST(Conformance, OfTheKernelsOnAGpu) {
  run_cases(real::Library::kNccl, "nccl", conformance::device_cases(), 1);
}

TEST(GpuSharing, LeavesTheNetworkAloneUnlessRanksShare) {
  const real::GpuPlan own = real::plan_gpu_use({11, 16, 3, 8}, 8, 22809);
  EXPECT_EQ(own.gpu, 3);
  EXPECT_TRUE(own.required.empty() && own.defaults.empty());
  const real::GpuPlan shared = real::plan_gpu_use({11, 16, 3, 8}, 2, 22809);
  EXPECT_EQ(shared.gpu, 1);
  EXPECT_EQ(shared.required.at("NCCL_HOSTID"), "shardcheck-rank-11");
  EXPECT_FALSE(
      shared.defaults.contains("NCCL_SOCKET_IFNAME"));  // loopback reaches no other machine
}

// It has a split, uneven pieces, a batch, a race, a note, a bad rank and a call left pending.
std::vector<History> eventful_run(int last_count = 1) {
  return simulate(2, [&](Comm& comm) {
    const int rank = comm.rank().value;
    const Group pair = create_group(comm, "pair", {0, 1});
    comm.note("is odd");
    run(comm, {.op = Op::kAllToAll,
               .group = pair,
               .input = zeros(3),
               .output = zeros(2 + 2 * rank),
               .send_counts = {1, 2},
               .recv_counts = {1 + rank, 1 + rank}});
    comm.run(std::array{send_to(pair, zeros(1), 1 - rank), recv_from(pair, zeros(1), 1 - rank)});
    const Tensor values = zeros(1);
    const Work work = start(comm, all_reduce(pair, values, {2, "site", "subject", 3, 4}));
    read_values(values);
    comm.wait(work);
    run(comm, broadcast(pair, zeros(last_count), 5 * rank));
  });
}

std::string findings_of(const std::vector<History>& histories) {
  std::string text;
  for (const Finding& finding : explain_histories(histories)) {
    for (const Detail& detail : word(finding).details) text += detail.label + detail.text;
  }
  return text;
}

class TraceFiles : public testing::Test {
 protected:
  void TearDown() override { fs::remove_all(folder_); }

  std::string refusal() const {
    try {
      read_traces(folder_);
    } catch (const InputError& error) {
      return error.what();
    }
    return "";
  }
  std::string second_trace() const {
    return (std::stringstream() << std::ifstream(second_).rdbuf()).str();
  }
  bool refuses(const std::string& bytes, std::string_view reason = "rank-1.trace") const {
    std::ofstream(second_) << bytes;
    return refusal().find(reason) != std::string::npos;
  }
  // A run of idle ranks, whose mesh begins with `axes` and has ZeRO-2 and 3 chunks.
  void write_by_hand(std::uint32_t version, int world_size, const std::string& axes) const {
    fs::create_directories(folder_);
    const std::string description = to_wire(std::uint64_t{0}, world_size) + axes +
                                    to_wire(2, LayoutKind::kDim0, std::int64_t{64},
                                            ScheduleKind::kInterleaved, 3, true, false, true);
    for (int rank = 0; rank < world_size; ++rank) {
      const std::string body = to_wire(description, rank) + HistoryEncoder().update({});
      std::ofstream(folder_ / ("rank-" + std::to_string(rank) + ".trace"))
          << kTraceMagic << to_wire(version, RandomStream(0).at(body).bits(), body);
    }
  }

  fs::path folder_ = fs::path(testing::TempDir()) / ("traces-" + std::to_string(getpid()));
  fs::path second_ = folder_ / "rank-1.trace";
};

TEST_F(TraceFiles, KeepAllThatTheCallCheckerUses) {
  const std::vector<History> written = eventful_run();
  write_traces(folder_, std::vector<History>(3), nullptr);
  const Parallel mesh{.pp = 2, .order = "tp,dp,pp", .chunks = 3};
  write_traces(folder_, written, &mesh);
  EXPECT_FALSE(fs::exists(folder_ / "rank-2.trace"));
  const Traces read = read_traces(folder_);
  EXPECT_EQ(read.parallel.value().chunks, 3);
  EXPECT_EQ(parse_order(read.parallel->order), parse_order(mesh.order));
  EXPECT_NE(findings_of(written), "");
  EXPECT_EQ(findings_of(read.histories), findings_of(written));
  EXPECT_EQ(compare_calls({"a", {written}}, {"b", {read.histories}}).same, 12);
  EXPECT_EQ(read.histories[1].notes, written[1].notes);
  EXPECT_EQ(read.histories[1].failure, written[1].failure);
  EXPECT_EQ(read.histories[1].splits.at(0).id(), written[1].splits.at(0).id());
}

TEST_F(TraceFiles, OfVersion1GiveTheirWholeMesh) {
  write_by_hand(1, 24, to_wire(4, 3, 2, 2, 1) + std::string{3, 2, 0, 1});
  const Parallel read = read_traces(folder_).parallel.value();
  EXPECT_EQ(std::tie(read.dp, read.tp, read.pp, read.ep, read.expert_tp, read.order),
            std::tuple(4, 3, 2, 2, 1, "tp,ep,dp,pp"));
  EXPECT_EQ(std::tie(read.zero, read.layout, read.chunks, read.sequence_parallel, read.overlap),
            std::tuple(2, LayoutKind::kDim0, 3, true, false));
  for (const std::string& order : {std::string{3, 2, 0, 4}, std::string{3, 0, 0, 1}}) {
    write_by_hand(1, 24, to_wire(4, 3, 2, 2, 1) + order);
    EXPECT_NE(refusal().find("its mesh is impossible"), std::string::npos);
  }
}

TEST_F(TraceFiles, NameTheirAxesAndMayLackOneOrHaveAnIdleOneMore) {
  const auto axes_with = [](int degree) {
    return to_wire(std::uint64_t{4}, "tp", 2, "xp", degree, "pp", 1, "dp", 3, /*expert_tp*/ 2);
  };
  write_by_hand(2, 6, axes_with(1));
  const Parallel read = read_traces(folder_).parallel.value();
  EXPECT_EQ(std::tie(read.dp, read.tp, read.ep, read.order), std::tuple(3, 2, 1, "tp,pp,dp"));
  write_by_hand(2, 12, axes_with(2));
  EXPECT_NE(refusal().find(R"(unknown axis "xp")"), std::string::npos);
}

TEST_F(TraceFiles, AreRefusedIfCutCorruptNewerMixedOrMissing) {
  write_traces(folder_, eventful_run(7), nullptr);
  const std::string foreign = second_trace();
  write_traces(folder_, eventful_run(), nullptr);
  const std::string whole = second_trace();
  for (std::size_t at = 0; at < whole.size(); at += 5) {
    std::string flipped = whole;
    flipped[at] ^= 0x40;
    EXPECT_TRUE(refuses(whole.substr(0, at)) && refuses(flipped)) << at;
  }
  EXPECT_TRUE(refuses(std::string(kTraceMagic) + to_wire(kTraceVersion + 1), "format version 3"));
  EXPECT_TRUE(refuses(foreign, "another run"));
  EXPECT_FALSE(refuses(whole));
  fs::remove(second_);
  EXPECT_NE(refusal().find("missing"), std::string::npos);
}

// Behind the checksum: whatever is accepted must be safe to explain.
TEST(HistoryCodec, RefusesOrSurvivesEveryDamagedByte) {
  std::vector<History> histories = eventful_run();
  const std::string update = HistoryEncoder().update(histories[1]);
  int refused = 0;
  for (std::size_t at = 0; at < update.size(); ++at) {
    std::string damaged = update;
    damaged[at] ^= 0x0b;
    try {
      apply_history_update(damaged, {1}, 2, histories[1] = {});
      findings_of(histories);
    } catch (const WireError&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 0);
}

TEST(CompareCalls, NamesTheFirstCallThatDiffersAndForgivesOnlyAStoppedRank) {
  const CallRecord first{"sim", {eventful_run()}};
  EXPECT_EQ(word(compare_calls(first, {"mpi", {eventful_run(7)}}).difference.value()).message,
            "call 6 of rank 0 differs between sim and mpi: broadcast(1 x fp32) on pair, against "
            "broadcast(7 x fp32) on pair");
  CallRecord shorter = first;
  shorter.launches[0][0].events.pop_back();
  EXPECT_FALSE(compare_calls(first, shorter).difference);
  shorter.launches[0][0].ending = Ending::kReturned;
  EXPECT_TRUE(compare_calls(first, shorter).difference);
}

}  // namespace
}  // namespace shardcheck
