// Part of a program that does without mimalloc.
#include <malloc.h>

#include "cli/heap.h"

namespace shardcheck::cli {

void keep_freed_memory() {
  mallopt(M_MMAP_MAX, 0);
  mallopt(M_TRIM_THRESHOLD, -1);  // never
}

}  // namespace shardcheck::cli
