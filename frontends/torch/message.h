// Messages to and from a Python process: a JSON header and raw bytes, as the body of a
// real::Channel's message. python/shardcheck/_comm/wire.py is the other end.
#pragma once

#include <string>
#include <vector>

#include "base/json.h"
#include "base/lists.h"
#include "base/shape.h"
#include "base/spelling.h"
#include "core/comm/rank.h"
#include "real/channel.h"

namespace shardcheck::torch {

using real::Channel;

// Reads a JSON object. A key that is absent or null reads as zero, false or empty.
class Fields {
 public:
  explicit Fields(const Json& object) : object_(&object) {}
  std::int64_t integer(const char* key) const { return get<std::int64_t>(key); }
  int index(const char* key) const { return get<int>(key); }
  double real(const char* key) const { return get<double>(key); }
  bool flag(const char* key) const { return get<bool>(key); }
  std::string text(const char* key) const { return get<std::string>(key); }
  Shape integers(const char* key) const { return get<Shape>(key); }
  Ranks ranks(const char* key) const {
    return transformed(get<std::vector<int>>(key), [](int rank) { return GlobalRank{rank}; });
  }
  Words texts(const char* key) const { return get<Words>(key); }
  std::vector<Fields> objects(const char* key) const {
    const Json* list = find_member(*object_, key);
    return list != nullptr ? std::vector<Fields>(list->begin(), list->end())
                           : std::vector<Fields>();
  }

 private:
  template <class T>
  T get(const char* key) const {
    const auto found = object_->find(key);
    return found == object_->end() || found->is_null() ? T{} : found->template get<T>();
  }

  const Json* object_;
};

struct Message {
  Json header = Json::object();
  std::string payload;
  std::vector<real::Block> blocks;  // of one to be sent, in place of a payload

  Fields fields() const { return Fields(header); }
};

void send(Channel& channel, const Message& message);
Message decode(real::Message framed);

}  // namespace shardcheck::torch
