#include "frontends/torch/message.h"

#include "base/wire.h"

namespace shardcheck::torch {
namespace {

template <class T>
T member(const Json& object, std::string_view key, bool (Json::*fits)() const noexcept) {
  const auto found = object.find(key);
  return found != object.end() && ((*found).*fits)() ? found->get<T>() : T{};
}

}  // namespace

std::int64_t Fields::integer(std::string_view key) const {
  return member<std::int64_t>(*object_, key, &Json::is_number_integer);
}

double Fields::real(std::string_view key) const {
  return member<double>(*object_, key, &Json::is_number);
}

bool Fields::flag(std::string_view key) const {
  return member<bool>(*object_, key, &Json::is_boolean);
}

std::string Fields::text(std::string_view key) const {
  return member<std::string>(*object_, key, &Json::is_string);
}

std::vector<std::int64_t> Fields::integers(std::string_view key) const {
  return member<std::vector<std::int64_t>>(*object_, key, &Json::is_array);
}

std::vector<std::string> Fields::texts(std::string_view key) const {
  return member<std::vector<std::string>>(*object_, key, &Json::is_array);
}

std::vector<Fields> Fields::objects(std::string_view key) const {
  const auto found = object_->find(key);
  if (found == object_->end()) return {};
  return {found->begin(), found->end()};
}

void send(Channel& channel, const Message& message) {
  channel.send(real::Topic::kScript, to_wire(minified_json(message.header)) + message.payload);
}

Message decode(real::Message framed) {
  WireReader in(framed.body);
  Json header = Json::parse(in.next<std::string>());
  framed.body.erase(0, framed.body.size() - in.rest().size());
  return {std::move(header), std::move(framed.body)};
}

}  // namespace shardcheck::torch
