// A rank program whose order is the name of a conformance case.
#include <stdexcept>

#include "real/rank_process.h"
#include "tests/conformance/suites.h"

namespace shardcheck {
namespace {

void run_case(std::string_view name, const real::RankTools& tools) {
  for (const auto suite : {conformance::comm_cases(), conformance::device_cases()}) {
    for (const conformance::Case& each : suite) {
      if (name == each.name) return each.run(tools.comm, tools.device);
    }
  }
  throw std::invalid_argument("there is no such case");
}

}  // namespace
}  // namespace shardcheck

int main(int argc, char** argv) {
  namespace real = shardcheck::real;
  return real::run_rank_program({argv + 1, argv + argc},
                                {real::check_machine, real::make_transport}, shardcheck::run_case);
}
