#include "real/rank_link.h"

#include <cstdlib>

namespace shardcheck::real {

RankLink::RankLink(Channel channel)
    : channel_(std::move(channel)), listener_([this] { listen(); }) {}

void RankLink::send(Topic topic, std::string_view body) {
  const std::scoped_lock lock(sending_);
  if (!channel_.send(topic, body)) std::_Exit(EXIT_FAILURE);
}

Message RankLink::next() {
  std::unique_lock lock(inbox_mutex_);
  arrived_.wait(lock, [this] { return !inbox_.empty(); });
  Message message = std::move(inbox_.front());
  inbox_.pop_front();
  return message;
}

void RankLink::listen() {
  while (std::optional<Message> message = channel_.receive(kForever)) {
    const Topic topic = message->topic;
    if (topic == Topic::kStop) {
      send(Topic::kAlive);
      told_to_stop_ = true;
      continue;
    }
    if (topic == Topic::kLaunch) told_to_stop_ = false;
    const std::scoped_lock lock(inbox_mutex_);
    inbox_.push_back(std::move(*message));
    arrived_.notify_one();
    if (topic == Topic::kQuit) return;
  }
  std::_Exit(EXIT_FAILURE);
}

}  // namespace shardcheck::real
