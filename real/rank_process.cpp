#include "real/rank_process.h"

#include <fmt/core.h>

#include <cstdlib>

#include "base/errors.h"
#include "base/wire.h"
#include "real/admission.h"

namespace shardcheck::real {
namespace {

// The arguments that rank_command() writes.
struct Invitation {
  std::string address;
  std::string job;
  std::string rank;

  Channel accept(int connection) const {
    const char* number = rank == "mpirun" ? std::getenv("OMPI_COMM_WORLD_RANK") : rank.c_str();
    if (number == nullptr) throw CannotRun("the mpirun on the PATH is not Open MPI's");
    return join_job({address, job}, std::stoi(number), connection);
  }
};

void supervise(const Invitation& invitation) {
  Channel channel = invitation.accept(kSupervisor);
  Child worker({own_program(), "--work", invitation.address, invitation.job, invitation.rank},
               {.end_signal = SIGKILL, .own_group = false});
  bool told = false;
  // Nothing more is sent to a supervisor: its socket turns readable when the watchdog has gone.
  while (!channel.socket().readable_within(Seconds(0.05))) {
    const std::optional<std::string> ending = worker.ending();
    if (ending && !std::exchange(told, true)) channel.send(Topic::kExit, *ending);
  }
}

void work_as_rank(const Invitation& invitation, const TransportLibrary& library,
                  const RankWork& work) {
  RankLink link(invitation.accept(kWorker));
  const auto report = [&link](std::string_view bytes) { link.send(Topic::kReport, bytes); };
  // Outside the try block, so that an error does not destroy them.
  std::unique_ptr<Transport> transport;
  std::unique_ptr<WatchedComm> comm;
  try {
    RankAssignment assignment;
    WireReader(link.next().body)
        .get(assignment.rank, assignment.size, assignment.local_rank, assignment.local_size);
    transport = library.make(assignment);
    link.send(Topic::kReady, transport->describe());
    for (Message message = link.next(); message.topic != Topic::kQuit; message = link.next()) {
      WireReader in(message.body);
      if (message.topic == Topic::kMakeTicket) {
        link.send(Topic::kTicket, transport->make_ticket());
      } else if (message.topic == Topic::kLaunch) {
        const auto world_size = in.next<int>();
        const auto ticket = in.next<std::string>();
        const auto order = in.next<std::string>();
        comm = transport->open(world_size, ticket, link);
        comm->perform([&](Comm& own) { work(order, {own, transport->device(), report}); });
      } else if (message.topic == Topic::kRelease) {
        comm->release(in.next<bool>());
        comm.reset();
        link.send(Topic::kReady);
      }
    }
  } catch (const std::exception& error) {
    link.send(Topic::kRefusal, error.what());
    std::_Exit(EXIT_FAILURE);  // an orderly end would wait for the other ranks
  }
}

}  // namespace

bool is_rank_flag(std::string_view argument) {
  return argument == "--probe" || argument == "--supervise" || argument == "--work";
}

int run_rank_program(const CommandLine& arguments, const TransportLibrary& library,
                     const RankWork& work) {
  try {
    if (arguments == CommandLine{"--probe"}) {
      library.check();
    } else if (arguments.size() == 4 && arguments[0] == "--supervise") {
      supervise({arguments[1], arguments[2], arguments[3]});
    } else if (arguments.size() == 4 && arguments[0] == "--work") {
      work_as_rank({arguments[1], arguments[2], arguments[3]}, library, work);
    } else {
      fmt::print(stderr, "this is a part of shardcheck; use shardcheck run --backend NAME\n");
      return 2;
    }
    return 0;
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 3;
  }
}

}  // namespace shardcheck::real
