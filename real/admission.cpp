#include "real/admission.h"

#include <fmt/core.h>
#include <unistd.h>

#include <array>
#include <list>
#include <map>

#include "base/errors.h"
#include "base/wire.h"
#include "core/comm/rank.h"

namespace shardcheck::real {
namespace {

constexpr std::size_t kMostHelloBytes = 4096;
constexpr std::size_t kMostSecretBytes = 1024;
constexpr Seconds kHelloLimit{10};  // or silent strangers could use up the descriptors

struct Stranger {
  Channel channel;
  Clock::time_point since = Clock::now();
};
using Arrivals = std::map<std::pair<int, int>, Arrival>;  // by rank and connection

// Takes as long wherever the two differ.
bool is_same_secret(std::string_view given, std::string_view own) {
  unsigned difference = given.size() != own.size() ? 1 : 0;
  for (std::size_t at = 0; at < own.size(); ++at) {
    difference |= static_cast<unsigned char>(own[at] ^ (at < given.size() ? given[at] : 0));
  }
  return difference == 0;
}

void admit(Channel channel, const Message& hello, const GuestList& guests, Arrivals& arrivals) {
  std::uint32_t version = 0;
  std::string job;
  std::string secret;
  int rank = -1;
  int connection = -1;
  std::string host;
  try {
    WireReader(hello.body).get(version, job, secret, rank, connection, host);
  } catch (const WireError&) {
    return;
  }
  if (hello.topic != Topic::kHello || job != guests.rendezvous.job) return;
  if (!is_same_secret(secret, guests.rendezvous.secret())) {
    channel.send(Topic::kRefusal, fmt::format("{} must be the same on every machine", kSecretName));
    return;
  }
  if (rank < guests.first_rank || rank >= guests.size) return;
  if (version != kProtocolVersion || connection < 0 || connection >= guests.connections) {
    throw CannotRun(fmt::format("rank {} on {} runs another version of shardcheck", rank, host));
  }
  if (arrivals.contains({rank, connection})) {
    throw CannotRun(fmt::format("two processes claim to be rank {}", rank));
  }
  channel.send(Topic::kWelcome);
  arrivals.emplace(std::pair{rank, connection}, Arrival{std::move(channel), std::move(host)});
}

[[noreturn]] void miss(const GuestList& guests, const Arrivals& arrivals) {
  Ranks absent;
  for (int rank = guests.first_rank; rank < guests.size; ++rank) {
    const auto count =
        std::distance(arrivals.lower_bound({rank, 0}), arrivals.lower_bound({rank + 1, 0}));
    if (count < guests.connections) absent.push_back({rank});
  }
  throw CannotRun(
      fmt::format("{} did not join within {} s; every rank must run this command, with the same {}",
                  name_ranks(absent), kStartLimit.count(), kSecretName));
}

}  // namespace

std::vector<std::vector<Arrival>> admit_ranks(const Descriptor& listener, const GuestList& guests,
                                              const std::function<void()>& meanwhile) {
  Arrivals arrivals;
  std::list<Stranger> strangers;
  const auto deadline = Clock::now() + kStartLimit;
  while (std::ssize(arrivals) <
         std::int64_t{guests.size - guests.first_rank} * guests.connections) {
    if (Clock::now() > deadline) miss(guests, arrivals);
    meanwhile();
    listener.readable_within(Seconds(0.01));
    while (auto channel = accept_from(listener)) strangers.push_back({std::move(*channel)});
    strangers.remove_if([&](Stranger& stranger) {
      Channel& channel = stranger.channel;
      channel.fill();
      if (channel.unread_bytes() > kMostHelloBytes) return true;
      const std::optional<Message> hello = channel.take();
      if (!hello) return channel.ended() || Clock::now() - stranger.since > kHelloLimit;
      admit(std::move(channel), *hello, guests, arrivals);
      return true;
    });
  }
  std::vector<std::vector<Arrival>> by_rank(guests.size);
  for (auto& [key, arrival] : arrivals) by_rank[key.first].push_back(std::move(arrival));
  return by_rank;
}

Channel join_job(const Rendezvous& rendezvous, int rank, int connection) {
  if (rendezvous.secret().size() > kMostSecretBytes) {
    throw CannotRun(fmt::format("{} is longer than {} bytes", kSecretName, kMostSecretBytes));
  }
  std::array<char, 256> host{};
  gethostname(host.data(), host.size() - 1);
  Channel channel = connect_to(rendezvous.address, kStartLimit);
  channel.send(Topic::kHello, to_wire(kProtocolVersion, rendezvous.job, rendezvous.secret(), rank,
                                      connection, std::string_view(host.data())));
  const std::optional<Message> answer = channel.receive(kStartLimit);
  if (answer && answer->topic == Topic::kWelcome) return channel;
  throw CannotRun(fmt::format("rank {} was not let in at {}: {}", rank, rendezvous.address,
                              answer ? answer->body : "it is another job's, or rank 0 has ended"));
}

}  // namespace shardcheck::real
