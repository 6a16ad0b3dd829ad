#include "frontends/torch/launched_job.h"

#include <fmt/core.h>
#include <unistd.h>

#include <thread>

#include "base/errors.h"
#include "base/wire.h"
#include "frontends/torch/interpreter.h"

namespace shardcheck::torch {
namespace {

// Each follower's connections.
constexpr int kControl = 0;
constexpr int kCalls = 1;
constexpr int kStatus = 2;
constexpr int kConnections = 3;

real::Descriptor inheritable(const Channel& channel) {
  return real::Descriptor(::dup(channel.socket().number()));
}

}  // namespace

void adopt_job(const real::OuterJob& job, ScriptOptions& options) {
  const std::string& address = job.rendezvous.address;
  if (job.rendezvous.is_open_to_all()) {
    throw CannotRun(
        fmt::format("anyone who can reach {} could join this job; give {} the same random text on "
                    "every machine",
                    address, real::kSecretName));
  }
  options.world_size = job.size;
  options.nodes = job.size % job.local_size == 0 ? job.size / job.local_size : job.size;
  options.as_torchrun = true;
  const std::string host =
      job.rendezvous.is_a_port() ? address.substr(0, address.rfind(':')) : "127.0.0.1";
  options.launcher_variables = {{"RANK", std::to_string(job.rank)},
                                {"WORLD_SIZE", std::to_string(job.size)},
                                {"LOCAL_RANK", std::to_string(job.local_rank)},
                                {"LOCAL_WORLD_SIZE", std::to_string(job.local_size)},
                                {"MASTER_ADDR", host},
                                {"MASTER_PORT", std::to_string(options.master_port)}};
}

Followers::Followers(const real::OuterJob& job) {
  allow_many_files();
  arrivals_ = real::admit_ranks(real::listen_at(job.rendezvous.address),
                                {job.rendezvous, 1, job.size, kConnections}, [] {});
}

Channel Followers::take_control(int rank) { return std::move(arrivals_[rank][kControl].channel); }
Channel Followers::take_calls(int rank) { return std::move(arrivals_[rank][kCalls].channel); }

void Followers::release(int exit_status) {
  for (std::vector<real::Arrival>& rank : std::span(arrivals_).subspan(1)) {
    rank[kStatus].channel.send(real::Topic::kQuit, to_wire(exit_status));
  }
}

int follow(const real::OuterJob& job, const ScriptOptions& options) {
  std::optional<Interpreter> interpreter;
  Channel status = real::join_job(job.rendezvous, job.rank, kStatus);
  {
    Assignment own{.ranks = {job.rank}};
    own.control = inheritable(real::join_job(job.rendezvous, job.rank, kControl));
    own.sockets.push_back(inheritable(real::join_job(job.rendezvous, job.rank, kCalls)));
    interpreter.emplace(options, ExtraLaunch{}, own);
  }
  const auto last_word = status.receive(real::kForever);
  interpreter.reset();
  if (last_word) return WireReader(last_word->body).next<int>();
  std::this_thread::sleep_for(std::chrono::seconds(1));  // for rank 0 to say why, if it can
  throw CannotRun(
      fmt::format("rank {}: rank 0 has ended without a verdict, or its machine is lost", job.rank));
}

}  // namespace shardcheck::torch
