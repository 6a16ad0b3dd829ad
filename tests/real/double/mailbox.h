// The double's network: each message is a file, so that its ranks can be processes.
#pragma once

#include <fmt/core.h>

#include <cstdio>
#include <fstream>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/comm/reduction.h"

namespace gpu_double {

using shardcheck::Bytes;

// One rank's end of one communicator. Messages between two ranks on one line keep their order.
class Mailbox {
 public:
  Mailbox(std::string prefix, int rank) : prefix_(std::move(prefix)), rank_(rank) {}

  const std::string& prefix() const { return prefix_; }
  std::string next_to(int peer, char line) { return next(rank_, peer, line, 's'); }
  std::string next_from(int peer, char line) { return next(peer, rank_, line, 'r'); }

  static void put(const std::string& name, const Bytes& bytes) {
    std::ofstream(name + ".part")
        .write(reinterpret_cast<const char*>(bytes.data()), std::ssize(bytes));
    std::rename((name + ".part").c_str(), name.c_str());
  }

  static std::optional<Bytes> take(const std::string& name) {
    std::ifstream file(name, std::ios::ate);
    if (!file) return std::nullopt;
    Bytes bytes(file.tellg());
    file.seekg(0).read(reinterpret_cast<char*>(bytes.data()), std::ssize(bytes));
    std::remove(name.c_str());
    return bytes;
  }

 private:
  std::string next(int from, int to, char line, char side) {
    const std::string channel = fmt::format("{}-{}{}-{}", prefix_, line, from, to);
    return fmt::format("{}-{}", channel, counts_[channel + side]++);
  }

  std::string prefix_;
  int rank_;
  std::map<std::string, int> counts_;
};

}  // namespace gpu_double
