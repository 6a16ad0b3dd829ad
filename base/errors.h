#pragma once

#include <stdexcept>

namespace shardcheck {

// The user's input is wrong: exit status 2. The message names the place and the cause.
class InputError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// The input is fine but cannot be run here: exit status 3. The message gives the remedy.
class CannotRun : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace shardcheck
