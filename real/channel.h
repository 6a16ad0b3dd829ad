// Messages over a stream socket.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "real/descriptor.h"
#include "real/protocol.h"

namespace shardcheck::real {

// One thread may send while another receives.
class Channel {
 public:
  explicit Channel(Descriptor socket) : socket_(std::move(socket)) {}

  const Descriptor& socket() const { return socket_; }
  // The other end has gone. Messages may be left to take.
  bool ended() const { return ended_; }

  // False if the other end has gone.
  bool send(Topic topic, std::string_view body = {}) const;
  // Neither blocks. `fill` reads what has arrived, and `take` returns a message if it is whole.
  void fill();
  std::optional<Message> take();
  std::size_t unread_bytes() const { return buffer_.size() - taken_; }
  // Blocks. Empty if the other end has gone.
  std::optional<Message> receive();

 private:
  Descriptor socket_;
  std::string buffer_;
  std::size_t taken_ = 0;
  bool ended_ = false;
};

// An address is HOST:PORT, or @NAME for a socket that only this user on this machine can use.
// All three throw CannotRun.
Descriptor listen_at(const std::string& address);
// Tries again while nobody listens.
Channel connect_to(const std::string& address, Seconds limit);
// Does not block.
std::optional<Channel> accept_from(const Descriptor& listener);

// Throws InputError unless `address` has the form HOST:PORT.
void check_host_and_port(const std::string& address);

}  // namespace shardcheck::real
