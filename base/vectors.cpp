#include "base/vectors.h"

#include <cstdlib>

namespace shardcheck {

bool may_use_avx() {
#ifdef __x86_64__
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
         std::getenv("SHARDCHECK_NO_AVX") == nullptr;
#else
  return false;
#endif
}

}  // namespace shardcheck
