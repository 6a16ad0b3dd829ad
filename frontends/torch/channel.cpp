#include "frontends/torch/channel.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>

#include "base/json.h"

namespace shardcheck::torch {
namespace {

// What precedes each message. Both ends are on one machine, so byte order does not matter.
struct Sizes {
  std::uint64_t header = 0;
  std::uint64_t payload = 0;
};

template <class T>
const T& member_or_default(const Value& object, std::string_view key) {
  static const T kDefault{};
  const Value* member = object.find(key);
  const T* value = member != nullptr ? member->get_if<T>() : nullptr;
  return value != nullptr ? *value : kDefault;
}

template <class T>
std::vector<T> items_of(const Value& object, std::string_view key) {
  std::vector<T> items;
  for (const Value& item : member_or_default<Value::List>(object, key)) {
    if (const T* value = item.get_if<T>()) items.push_back(*value);
  }
  return items;
}

}  // namespace

std::int64_t Fields::integer(std::string_view key) const {
  return member_or_default<std::int64_t>(*object_, key);
}

double Fields::real(std::string_view key) const {
  return member_or_default<double>(*object_, key) + static_cast<double>(integer(key));
}

bool Fields::flag(std::string_view key) const { return member_or_default<bool>(*object_, key); }

std::string Fields::text(std::string_view key) const {
  return member_or_default<std::string>(*object_, key);
}

std::vector<std::int64_t> Fields::integers(std::string_view key) const {
  return items_of<std::int64_t>(*object_, key);
}

std::vector<std::string> Fields::texts(std::string_view key) const {
  return items_of<std::string>(*object_, key);
}

std::vector<Fields> Fields::objects(std::string_view key) const {
  std::vector<Fields> items;
  for (const Value& item : member_or_default<Value::List>(*object_, key)) items.emplace_back(item);
  return items;
}

Channel::Channel(Descriptor socket) : socket_(std::move(socket)) {
  ::fcntl(descriptor(), F_SETFL, O_NONBLOCK);
  ::fcntl(descriptor(), F_SETFD, FD_CLOEXEC);
}

void Channel::send(const Message& message) {
  const std::string header = format_json(message.header);
  const Sizes sizes{header.size(), message.payload.size()};
  output_.append(reinterpret_cast<const char*>(&sizes), sizeof sizes);
  output_.append(header).append(message.payload);
  flush();
}

void Channel::flush() {
  while (has_output()) {
    const ssize_t count =
        ::send(descriptor(), output_.data() + sent_, output_.size() - sent_, MSG_NOSIGNAL);
    if (count < 0 && (errno == EAGAIN || errno == EINTR)) return;
    if (count < 0) break;  // the reader has gone, which receive() will find
    sent_ += count;
  }
  output_.clear();
  sent_ = 0;
}

std::vector<Message> Channel::receive() {
  std::array<char, 1 << 16> block;
  while (descriptor() >= 0) {
    const ssize_t count = ::read(descriptor(), block.data(), block.size());
    if (count < 0 && (errno == EAGAIN || errno == EINTR)) break;
    count > 0 ? void(input_.append(block.data(), count)) : close();
  }
  std::vector<Message> messages;
  std::size_t at = 0;
  for (Sizes sizes; input_.size() - at >= sizeof sizes;) {
    std::memcpy(&sizes, input_.data() + at, sizeof sizes);
    const std::size_t header = at + sizeof sizes;
    if (input_.size() - header < sizes.header + sizes.payload) break;
    messages.push_back({to_value(parse_json(input_.substr(header, sizes.header))),
                        input_.substr(header + sizes.header, sizes.payload)});
    at = header + sizes.header + sizes.payload;
  }
  input_.erase(0, at);
  return messages;
}

std::vector<std::size_t> await_channels(const std::vector<Channel*>& channels, int milliseconds) {
  std::vector<pollfd> watched;
  watched.reserve(channels.size());
  for (const Channel* channel : channels) {
    const auto events = static_cast<short>(POLLIN | (channel->has_output() ? POLLOUT : 0));
    watched.push_back({channel->descriptor(), events, 0});
  }
  std::vector<std::size_t> ready;
  if (::poll(watched.data(), watched.size(), milliseconds) <= 0) return ready;
  for (std::size_t index = 0; index < watched.size(); ++index) {
    if (watched[index].revents != 0) ready.push_back(index);
  }
  return ready;
}

}  // namespace shardcheck::torch
