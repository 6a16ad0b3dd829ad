// Compiled into shardcheck::mpi and shardcheck::nccl, each of which links one transport.
#include "base/wire.h"
#include "frontends/cpp/rank_state.h"
#include "real/rank_process.h"

namespace shardcheck::api {

std::optional<int> serve_as_rank(int argc, char** argv, const std::vector<Check>& checks) {
  if (argc < 2 || !real::is_rank_flag(argv[1])) return std::nullopt;
  const auto work = [&checks](std::string_view order, const real::RankTools& tools) {
    WireReader in(order);
    const auto backend = in.next<std::string>();
    const auto name = in.next<std::string>();
    if (backend != SHARDCHECK_TRANSPORT) {
      throw std::invalid_argument("this program does not link shardcheck::" + backend);
    }
    Rank::State state{
        tools.comm, tools.device, [&tools](const Report& report) {
          tools.report(to_wire(report.step, report.name, report.offset, report.values));
        }};
    Rank rank(state);
    for (const Check& check : checks) {
      if (check.name == name) return check.rank_function(rank);
    }
    throw std::invalid_argument("serve_as_rank was given no check named " + name);
  };
  return real::run_rank_program({argv + 1, argv + argc},
                                {real::check_machine, real::make_transport}, work);
}

}  // namespace shardcheck::api
