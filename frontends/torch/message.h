// Messages to and from a Python process: a JSON header and raw bytes, as the body of a
// real::Channel's message. python/shardcheck/_comm/wire.py is the other end.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "real/channel.h"

namespace shardcheck::torch {

using real::Channel;

// Reads a JSON object. A key that is absent, or of another type, reads as zero, false or empty.
class Fields {
 public:
  explicit Fields(const Json& object) : object_(&object) {}

  std::int64_t integer(std::string_view key) const;
  int index(std::string_view key) const { return static_cast<int>(integer(key)); }
  double real(std::string_view key) const;
  bool flag(std::string_view key) const;
  std::string text(std::string_view key) const;
  std::vector<std::int64_t> integers(std::string_view key) const;
  std::vector<std::string> texts(std::string_view key) const;
  std::vector<Fields> objects(std::string_view key) const;

 private:
  const Json* object_;
};

struct Message {
  Json header = Json::object();
  std::string payload;

  Fields fields() const { return Fields(header); }
};

void send(Channel& channel, const Message& message);
Message decode(real::Message framed);

}  // namespace shardcheck::torch
