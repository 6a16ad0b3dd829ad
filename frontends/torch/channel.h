// Messages to and from one Python process. python/shardcheck/_comm/wire.py is the other end.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/value.h"
#include "real/descriptor.h"

namespace shardcheck::torch {

using real::Descriptor;

// Reads a JSON object. A key that is absent or null reads as zero, false or empty.
class Fields {
 public:
  explicit Fields(const Value& object) : object_(&object) {}

  std::int64_t integer(std::string_view key) const;
  int index(std::string_view key) const { return static_cast<int>(integer(key)); }
  double real(std::string_view key) const;
  bool flag(std::string_view key) const;
  std::string text(std::string_view key) const;
  std::vector<std::int64_t> integers(std::string_view key) const;
  std::vector<std::string> texts(std::string_view key) const;
  std::vector<Fields> objects(std::string_view key) const;

 private:
  const Value* object_;
};

struct Message {
  Value header;
  std::string payload;

  Fields fields() const { return Fields(header); }
};

// Never blocks, so that no process can hold up the others.
class Channel {
 public:
  explicit Channel(Descriptor socket);

  // Negative once the other end has gone.
  int descriptor() const { return socket_.number(); }
  bool has_output() const { return sent_ < output_.size(); }

  void send(const Message& message);
  void flush();
  // Every whole message that has arrived.
  std::vector<Message> receive();
  void close() { socket_ = Descriptor(); }

 private:
  Descriptor socket_;
  std::string input_;
  std::string output_;
  std::size_t sent_ = 0;
};

// Sleeps until one of `channels` can be read or flushed, and returns the indices of those that can.
std::vector<std::size_t> await_channels(const std::vector<Channel*>& channels, int milliseconds);

}  // namespace shardcheck::torch
