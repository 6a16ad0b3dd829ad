// Messages over a stream socket.
#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "real/descriptor.h"
#include "real/protocol.h"

namespace shardcheck::real {

// What `send` does when the other end is behind with its reading.
enum class Backlog : std::uint8_t {
  kBlock,  // one thread may then send while another receives
  kQueue,  // leaves the rest to await_channels, so that no process can hold up the others
};

// Bytes that stay where they are for as long as `owner` lives.
struct Block {
  std::shared_ptr<const void> owner;
  std::string_view bytes;
};

class Channel {
 public:
  Channel(Descriptor socket, Backlog backlog) : socket_(std::move(socket)), backlog_(backlog) {}

  const Descriptor& socket() const { return socket_; }
  // The other end has gone. Messages may be left to take.
  bool ended() const { return ended_; }

  // False if the other end has gone.
  bool send(Topic topic, std::string_view body = {}, std::span<const Block> more_body = {});
  // Neither blocks. `fill` reads a block of what has arrived, and says whether anything had.
  // `take` returns a message if it is whole.
  bool fill();
  std::optional<Message> take();
  std::size_t unread_bytes() const { return input_.size() - taken_; }
  // Blocks. Empty if the other end has gone, or the time has run out.
  std::optional<Message> receive(Seconds limit);

 private:
  friend std::vector<std::size_t> await_channels(std::span<Channel* const> channels, Seconds limit);
  bool flush();

  Descriptor socket_;
  Backlog backlog_;
  std::string input_;
  std::size_t taken_ = 0;
  std::deque<Block> output_;
  bool ended_ = false;
};

// Sleeps until some of `channels` can be filled, or can send more of their queue, which it sends.
// Returns their indices.
std::vector<std::size_t> await_channels(std::span<Channel* const> channels, Seconds limit);

// An address is HOST:PORT, or @NAME for a socket that only this user on this machine can use.
// All three throw CannotRun.
Descriptor listen_at(const std::string& address);
// Tries again while nobody listens.
Channel connect_to(const std::string& address, Seconds limit);
// Does not block, nor does the channel.
std::optional<Channel> accept_from(const Descriptor& listener);

// Throws InputError unless `address` has the form HOST:PORT.
void check_host_and_port(const std::string& address);

}  // namespace shardcheck::real
