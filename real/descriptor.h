#pragma once

#include <string_view>
#include <utility>

#include "real/protocol.h"

namespace shardcheck::real {

// Owns a file descriptor.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor();

  int number() const { return number_; }
  // Also true once the other end has closed.
  bool readable_within(Seconds limit) const;

 private:
  int number_;
};

// A file in memory, to serve as a child's input or output. Throws CannotRun.
Descriptor scratch_file(std::string_view contents = "");
std::string contents_of(const Descriptor& file);

}  // namespace shardcheck::real
