#include "frontends/torch/message.h"

#include "base/wire.h"

namespace shardcheck::torch {

void send(Channel& channel, const Message& message) {
  channel.send(real::Topic::kScript, to_wire(minified_json(message.header)) + message.payload,
               message.blocks);
}

Message decode(real::Message framed) {
  WireReader in(framed.body);
  Json header = Json::parse(in.next<std::string>());
  framed.body.erase(0, framed.body.size() - in.rest().size());
  return {std::move(header), std::move(framed.body)};
}

}  // namespace shardcheck::torch
