#include "base/spelling.h"
#include "tests/frontends/scenario/read/reading.h"

namespace shardcheck {
namespace {

using testing::ElementsAre;

Overrides with_fault(const std::string& op, const std::string& site, const std::string& rest = "") {
  return {"parallel.dp=2",
          "faults=[{\"do\": \"" + op + "\", \"site\": \"" + site + "\", " + rest + "}]"};
}

Fault fault_of(const std::string& op, const std::string& site, const std::string& rest = "") {
  return scenario_with(with_fault(op, site, rest)).faults.at(0);
}

TEST(Faults, ReadTheirArguments) {
  EXPECT_EQ(fault_of("rescale", "grad.reduce_dp", R"("factor": 1.000001)").factor.number, 1.000001);
  EXPECT_EQ(fault_of("rescale", "grad.reduce_dp", R"("factor": "1/4")").factor.number, 0.25);
  const Factor factor = fault_of("rescale", "grad.reduce_dp", R"("factor": "1 / ep")").factor;
  EXPECT_EQ(name_of(factor.quantity.value()), "ep");
  EXPECT_TRUE(factor.inverse);
  EXPECT_EQ(fault_of("rescale", "grad.reduce_dp", R"("op": "avg")").reduce_op, ReduceOp::kAvg);
  EXPECT_EQ(fault_of("reindex", "param.broadcast", R"("value": "group_rank")").index_rule,
            IndexRule::kGroupRank);
  EXPECT_EQ(fault_of("reindex", "param.broadcast", R"("value": 3)").index, 3);
  EXPECT_EQ(fault_of("retag", "norm.owner").tag, split(find_site("norm.owner")->tags, " ")[0]);
  EXPECT_EQ(fault_of("retag", "norm.owner", R"("value": "replica")").tag, "replica");
  EXPECT_EQ(fault_of("regroup", "grad.reduce_dp", R"("to": "tp")").group, GroupKind::kTp);
  EXPECT_EQ(fault_of("cast", "grad.reduce_dp", R"("dtype": "float16")").dtype, DType::kFp16);
  EXPECT_EQ(fault_of("cast", "grad.reduce_dp", R"("value": "working")").dtype, std::nullopt);
  const Fault moved = fault_of("move", "clip.apply", R"("after": "optim.update")");
  EXPECT_EQ(moved.destination, Destination::kAfter);
  EXPECT_EQ(moved.anchor, "optim.update");
  EXPECT_EQ(fault_of("move", "grad.zero", R"("into": "microbatch_loop")").destination,
            Destination::kMicrobatchLoop);
}

TEST(Faults, ReadTheirSelectors) {
  const Where where =
      fault_of("skip", "grad.reduce_dp", R"("where": {"dp": 1, "step": [2, 3], "params": "*.bias",
      "group": "d*", "when": "no_local_grad"})")
          .where;
  EXPECT_THAT(where.axes, ElementsAre(testing::FieldsAre(find_axis("dp"), ElementsAre(1))));
  EXPECT_THAT(where.step, ElementsAre(2, 3));
  EXPECT_THAT(where.params, ElementsAre("*.bias"));
  EXPECT_THAT(where.group, ElementsAre("d*"));
  EXPECT_EQ(where.when, Condition::kNoLocalGrad);
  EXPECT_TRUE(where.rank.empty());
}

TEST(Faults, AreRefusedWithTheCause) {
  expect_refusals({
      {with_fault("skip", "grad.reduse_dp"),
       R"(faults[0].site: unknown value "grad.reduse_dp"; did you mean "grad.reduce_dp"?)"},
      {with_fault("retag", "clip.apply"), "clip.apply does not take retag; it takes skip"},
      {with_fault("skip", "clip.apply", R"("factor": 2)"), "skip does not take this key"},
      {with_fault("rescale", "clip.apply"), "rescale needs factor or op"},
      {with_fault("rescale", "grad.reduce_dp", R"("factor": 2, "op": "max")"), "keep one"},
      {with_fault("rescale", "clip.apply", R"("factor": "1/0")"), "above 0"},
      {with_fault("rescale", "clip.apply", R"("factor": "microbatch")"),
       R"(did you mean "microbatches"?)"},
      {with_fault("cast", "grad.reduce_dp", R"("value": "int32")"), "unknown value"},
      {with_fault("move", "clip.apply", R"("before": "init.weights")"), "cannot move beside"},
      {with_fault("move", "clip.apply", R"("before": "clip.apply")"), "cannot move beside"},
      {with_fault("move", "init.weights", R"("into": "microbatch_loop")"), "cannot move there"},
      {with_fault("skip", "clip.apply", R"("where": {"rank": 2})"),
       "2 is out of range: the ranks are 0 to 1"},
      {with_fault("skip", "clip.apply", R"("where": {"step": 4})"), "the steps are 1 to 3"},
      {with_fault("skip", "clip.apply", R"("where": {"rank": []})"), "a list of 1 or more"},
      {with_fault("skip", "clip.apply", R"("where": {"params": "haed.weight"})"),
       R"("head.weight")"},
      {with_fault("skip", "init.create_group", R"("where": {"group": ["tp", "teid"]})"),
       R"(faults[0].where.group: "teid" matches no group; the nearest is "tied")"},
      {with_fault("skip", "init.create_group", R"("where": {"group": "PP"})"),
       R"(nearest is "pp")"},
      {{"expect.culprits=[1]"}, "expect.culprits: 1 is out of range"},
  });
}

constexpr std::string_view kProgram = R"({"world_size": 4, "groups": {"pair": [2, 0]}, "program": [
    {"op": "broadcast", "group": "pair", "root": 3, "count": 8, "async": "h", "ranks": [2, 1]},
    {"op": "wait", "handle": "h", "ranks": 1, "step": 2, "site": "mine"},
    {"op": "batch", "dtype": "bf16", "ranks": "all",
     "calls": [{"op": "send", "peer": 1}, {"op": "recv", "peer": 2, "dtype": "int64"}]},
    {"op": "fail", "message": "boom"}], "expect": {"site": "mine", "culprits": [3, 1]}})";

TEST(Programs, AreReadWithoutJudgingRootsOrMembers) {
  const Scenario scenario = read_scenario_text(kProgram, "job.json");
  const auto& program = std::get<Program>(scenario.work);
  ASSERT_EQ(program.lines.size(), 4);
  EXPECT_THAT(program.lines[0].ranks, ElementsAre(GlobalRank{1}, GlobalRank{2}));
  const ProgramCall& broadcast = program.lines[0].calls.at(0);
  EXPECT_EQ(program.groups.at(broadcast.group).name(), "pair");
  EXPECT_EQ(broadcast.peer.value, 3);
  EXPECT_EQ(broadcast.count, 8);
  EXPECT_EQ(program.lines[1].kind, LineKind::kWait);
  EXPECT_EQ(program.lines[1].step, 2);
  EXPECT_TRUE(program.lines[2].batch);
  EXPECT_EQ(program.lines[2].calls.at(0).dtype, DType::kBf16);
  EXPECT_EQ(program.lines[2].calls.at(1).dtype, DType::kInt64);
  EXPECT_EQ(program.lines[2].calls.at(1).group, -1);
  EXPECT_EQ(program.lines[3].ranks.size(), 4);
  EXPECT_EQ(program.lines[3].message, "boom");
  EXPECT_THAT(*scenario.expect->culprits, ElementsAre(GlobalRank{1}, GlobalRank{3}));
}

TEST(Programs, AHandleOfAllRanksServesEachOfThem) {
  const Scenario scenario =
      read_scenario_text(kProgram, "job.json", {{"program[0].ranks=all", "program[1].ranks=3"}});
  EXPECT_THAT(std::get<Program>(scenario.work).lines[1].ranks, ElementsAre(GlobalRank{3}));
}

TEST(Programs, AreRefusedWithTheCause) {
  expect_refusals(
      {
          {{"program[1].ranks=[0,1]"},
           R"(program[1].handle: rank 0 never started a call with async "h")"},
          {{"program[0].group=pari"}, R"(did you mean "pair"?)"},
          {{"program[0].root=null"}, "broadcast needs root"},
          {{"program[0].op=all_reduce"}, "program[0].root: all_reduce does not take"},
          {{"program[0].ranks=[4]"}, "the ranks are 0 to 3"},
          {{"groups.pair=[1,1]"}, "rank 1 is listed twice"},
          {{"groups.world=[1]"}, "the group of all ranks"},
          {{"program[2].calls[0].op=barrier"}, "choose from send, recv"},
          {{R"(program[3]={"op": "all_to_all", "send_counts": [1], "recv_counts": [1]})"},
           "the group has 4 ranks"},
          {{R"(program[3]={"op": "all_gather", "count": 268435456})"}, "past the limit"},
          {{"world_size=32768", "program=" + repeated(R"({"op": "barrier"})", 2049)},
           "67141632 lines over all ranks are past the limit of 67108864"},
          {{"world_size=32768", "program[2].calls=" + repeated(R"({"op": "send"})", 2049)},
           "lines over all ranks are past the limit"},
          {{"world_size=null"}, "world_size is missing"},
          {{"parallel.dp=2"}, "parallel: a program scenario does not take"},
      },
      kProgram);
}

}  // namespace
}  // namespace shardcheck
