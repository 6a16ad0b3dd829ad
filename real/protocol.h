// What the process that checks a run and its rank processes tell each other. None of it passes
// through MPI or NCCL, so it still flows when those hang.
#pragma once

#include <chrono>
#include <cstdint>
#include <limits>
#include <string>

namespace shardcheck::real {

constexpr std::uint32_t kProtocolVersion = 2;

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

constexpr Seconds kForever{std::numeric_limits<double>::infinity()};
// How long ranks may take to start, to find each other and to set their library up.
constexpr Seconds kStartLimit{180};

enum class Topic : std::uint8_t {
  // To a rank.
  kAssign,      // a RankAssignment
  kMakeTicket,  // to rank 0, before each launch
  kLaunch,      // the world size, the ticket and the order
  kStop,        // give up any wait, and send the last of the history
  kRelease,     // free the launch's communicators; says whether every rank finished
  kQuit,
  // From a rank.
  kHello,         // the version, the job, its secret, the rank, which connection, and the host
  kReady,         // for a launch; after kAssign, with a note for the user
  kRefusal,       // why it cannot run
  kTicket,        // what ranks need to find each other
  kProgress,      // an Activity, then an update of the history
  kReport,        // the business of whoever gave the order
  kNetworkError,  // what the library said; the rank now waits to be stopped
  kAlive,         // answers kStop at once, whatever the rank is doing
  kStopped,
  // From a rank's supervisor.
  kExit,  // how the rank's process ended
  // Answers a kHello, unless a kRefusal does.
  kWelcome,
  // To and from a Python process, which has this number too.
  kScript = 128,  // see frontends/torch/message.h
};

struct Message {
  Topic topic = Topic::kQuit;
  std::string body;
};

// Each rank of the engine makes two connections.
constexpr int kWorker = 0;
constexpr int kSupervisor = 1;

enum class Activity : std::uint8_t { kOpening, kComputing, kWaiting, kEnded };

// A process's place among the workers, who may outnumber the world of a launch.
struct RankAssignment {
  int rank = 0;
  int size = 1;
  int local_rank = 0;  // among those on its machine
  int local_size = 1;
};

}  // namespace shardcheck::real
