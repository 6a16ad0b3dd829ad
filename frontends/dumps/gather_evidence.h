// Turns the files that a real job left behind into histories.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "frontends/dumps/evidence.h"

namespace shardcheck {

// Calls `read` for each index below `count`, on any threads, and then what each call returned, one
// at a time and in order. That says whether its file was whole.
using ForEachFile = std::function<void(
    std::size_t count, const std::function<std::function<bool()>(std::size_t)>& read)>;

struct DiagnoseOptions {
  std::string groups_file;
  int world_size = 0;    // 0: as the files say
  ForEachFile for_each;  // by default, on the calling thread
};

struct Gathered {
  traces::Evidence evidence;
  std::string source;  // "flight_recorder" or "nccl_log"
  std::vector<std::string> files;
};

// Dumps if there are any, or else logs. Throws InputError.
Gathered gather_evidence(const std::vector<std::string>& paths, const DiagnoseOptions& options);

}  // namespace shardcheck
