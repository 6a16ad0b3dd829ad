// The main function of a rank program.
#pragma once

#include <functional>

#include "core/comm/comm.h"
#include "real/child.h"
#include "real/transport.h"

namespace shardcheck::real {

struct RankTools {
  Comm& comm;
  Device& device;
  std::function<void(std::string_view)> report;  // to LaunchRequest::on_report
};

// What a rank does in one launch. What it throws fails the rank.
using RankWork = std::function<void(std::string_view order, const RankTools& tools)>;

// The two functions of transport.h, which only a rank program links.
struct TransportLibrary {
  void (*check)();
  std::unique_ptr<Transport> (*make)(const RankAssignment&);
};

// Whether a program's first argument means that shardcheck has started it as a rank.
bool is_rank_flag(std::string_view argument);

// A launcher starts the program as a supervisor, which starts it again as the worker. The
// supervisor says how the worker ended, hides that from the launcher until the diagnosis is out,
// and kills the worker when the watchdog goes away.
int run_rank_program(const CommandLine& arguments, const TransportLibrary& library,
                     const RankWork& work);

}  // namespace shardcheck::real
