#pragma once

#include <mutex>

namespace shardcheck {

// For a mutex that is held for less time than a thread takes to fall asleep and wake.
inline std::unique_lock<std::mutex> lock_briefly(std::mutex& mutex) {
  constexpr int kTries = 200;
  for (int tries = 0; tries < kTries; ++tries) {
    if (mutex.try_lock()) return {mutex, std::adopt_lock};
#ifdef __x86_64__
    __builtin_ia32_pause();
#endif
  }
  return std::unique_lock(mutex);
}

}  // namespace shardcheck
