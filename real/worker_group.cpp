#include "real/worker_group.h"

#include <fmt/core.h>

#include <map>
#include <thread>

#include "base/errors.h"
#include "base/wire.h"
#include "real/admission.h"

namespace shardcheck::real {
namespace {

constexpr Seconds kQuitLimit{10};

}  // namespace

WorkerGroup::WorkerGroup(const RankProgram& program, int size) : program_(program), members_(size) {
  const Rendezvous rendezvous = private_rendezvous();
  const Descriptor listener = listen_at(rendezvous.address);
  start_local_ranks(program, rendezvous, size, children_);
  assemble(listener, rendezvous);
}

WorkerGroup::WorkerGroup(const RankProgram& program, const OuterJob& job)
    : program_(program), members_(job.size) {
  const Descriptor listener = listen_at(job.rendezvous.address);
  // In the launcher's process group, so that the launcher's signals reach it.
  children_.emplace_back(rank_command(program, job.rendezvous, 0),
                         ChildOptions{.own_group = false});
  assemble(listener, job.rendezvous);
}

WorkerGroup::~WorkerGroup() {
  try {
    if (intact_) {
      tell(size(), Topic::kQuit);
      collect(size(), Topic::kExit, kQuitLimit);
    }
  } catch (const std::exception&) {
    write_off();  // the results are in, and the supervisors end whatever is left
  }
  members_.clear();
  const auto deadline = Clock::now() + kQuitLimit;
  for (Child& child : children_) child.ends_within(deadline - Clock::now());
}

void WorkerGroup::assemble(const Descriptor& listener, const Rendezvous& rendezvous) {
  auto arrivals =
      admit_ranks(listener, {.rendezvous = rendezvous, .size = size(), .connections = 2},
                  [this] { check_children(); });
  for (int rank = 0; rank < size(); ++rank) {
    std::vector<Arrival>& own = arrivals[rank];
    members_[rank] = {std::move(own[kWorker].channel), std::move(own[kSupervisor].channel),
                      own[kWorker].host};
  }

  std::map<std::string, int> on_host;
  for (const Member& member : members_) ++on_host[member.host];
  std::map<std::string, int> assigned;
  for (int rank = 0; rank < size(); ++rank) {
    auto& [worker, supervisor, host, exited] = members_[rank];
    worker->send(Topic::kAssign, to_wire(rank, size(), assigned[host]++, on_host[host]));
  }
  note_ = collect(size(), Topic::kReady, kStartLimit).front();
}

void WorkerGroup::check_children() {
  for (Child& child : children_) {
    const std::optional<std::string> ending = child.ending();
    if (!ending) continue;
    if (program_.library == Library::kNccl) {
      throw CannotRun(fmt::format("{} {}", program_.path, *ending));
    }
    throw CannotRun(fmt::format(
        "the MPI launch {}; the mpi backend needs Open MPI's mpirun on the PATH", *ending));
  }
}

void WorkerGroup::tell(int count, Topic topic, std::string_view body) {
  for (int rank = 0; rank < count; ++rank) {
    if (!members_[rank].worker->send(topic, body)) write_off();
  }
}

void WorkerGroup::drain(int rank, std::vector<Delivery>& deliveries) {
  Member& member = members_[rank];
  member.supervisor->fill();
  std::optional<Message> exit = member.supervisor->take();
  if (!exit && member.supervisor->ended()) exit = {Topic::kExit, std::string(kVanished)};
  while (member.worker->fill() && exit) continue;  // its last words come before news of its end
  while (std::optional<Message> message = member.worker->take()) {
    if (message->topic == Topic::kRefusal) {
      write_off();
      throw CannotRun(fmt::format("rank {} on {}: {}", rank, member.host, message->body));
    }
    deliveries.push_back({rank, std::move(*message)});
  }
  if (!exit || std::exchange(member.exited, true)) return;
  write_off();
  deliveries.push_back({rank, std::move(*exit)});
}

std::vector<Delivery> WorkerGroup::receive() {
  // Ranks report every call. Reading in batches leaves them the processor.
  std::this_thread::sleep_for(std::chrono::milliseconds(2));
  std::vector<Channel*> channels;
  for (Member& member : members_) {
    channels.insert(channels.end(), {&*member.worker, &*member.supervisor});
  }
  await_channels(channels, Seconds(0.05));
  std::vector<Delivery> deliveries;
  for (int rank = 0; rank < size(); ++rank) drain(rank, deliveries);
  return deliveries;
}

std::vector<std::string> WorkerGroup::collect(int count, Topic topic, Seconds limit) {
  std::vector<std::string> bodies(count);
  Ranks silent = ranks_where(count, [](int /*rank*/) { return true; });
  for (const auto deadline = Clock::now() + limit; !silent.empty();) {
    if (Clock::now() > deadline) {
      write_off();
      throw CannotRun(
          fmt::format("{} did not answer within {} s", name_ranks(silent), limit.count()));
    }
    for (auto& [rank, message] : receive()) {
      if (message.topic == topic && std::erase(silent, GlobalRank{rank}) > 0) {
        bodies[rank] = std::move(message.body);
      } else if (message.topic == Topic::kExit) {
        throw CannotRun(fmt::format("the process of rank {} {}", rank, message.body));
      }
    }
  }
  return bodies;
}

}  // namespace shardcheck::real
