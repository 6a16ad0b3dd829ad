// A rank's line to the watchdog. A thread of its own listens, so the rank answers while it computes
// or is stuck inside a library.
#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "real/channel.h"

namespace shardcheck::real {

// The process exits when the other end goes away.
class RankLink {
 public:
  explicit RankLink(Channel channel);

  void send(Topic topic, std::string_view body = {});
  // Blocks for the next message other than kStop. Nothing follows kQuit.
  Message next();
  // Until the next launch.
  bool told_to_stop() const { return told_to_stop_; }

 private:
  void listen();

  Channel channel_;
  std::mutex sending_;
  std::mutex inbox_mutex_;
  std::condition_variable arrived_;
  std::deque<Message> inbox_;
  std::atomic<bool> told_to_stop_ = false;
  std::jthread listener_;
};

}  // namespace shardcheck::real
