// The lines of one log file that bear on a hang: NCCL's own, and those of PyTorch's watchdog.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/comm/signature.h"
#include "frontends/dumps/string_table.h"

namespace shardcheck::traces {

struct LogProcess {
  std::string host;
  std::int64_t pid = 0;
  auto operator<=>(const LogProcess&) const = default;
};

// "comm 0x... rank 0 nranks 4 ... - Init START"
struct LogInit {
  int rank = 0;
  int size = 0;
  int device = 0;
  bool complete = false;
  std::optional<std::uint64_t> id;
  std::optional<std::uint64_t> parent;  // of a split
  std::optional<std::int64_t> split_count;
  std::int64_t color = 0;
  std::optional<int> launcher_rank;  // from a prefix such as "[rank3]:"
};

struct LogLine {
  enum class Kind : std::uint8_t { kCall, kInit, kDestroy, kDamaged };

  Signature signature;     // with the root or peer as a rank of the communicator
  std::uint64_t comm = 0;  // its address in the process
  std::uint32_t process = 0;
  std::uint32_t detail = 0;  // a call's description in `strings`, or an index into `inits`
  std::uint32_t thread = 0;
  Kind kind = Kind::kCall;
};

// A timeout, a group's status, or both once they are joined.
struct WatchdogLine {
  std::optional<int> launcher_rank;
  int group_rank = 0;
  std::string group;  // empty on a timeout line that names none
  std::string description;
  std::string operation;  // of a timeout
  std::int64_t sequence = 0;
  std::optional<std::int64_t> input_count;
  std::optional<std::int64_t> output_count;
  std::optional<std::int64_t> enqueued;
  std::optional<std::int64_t> completed;
};

struct Log {
  std::string file;
  std::vector<LogProcess> processes;
  std::vector<LogLine> lines;
  std::vector<LogInit> inits;
  std::vector<std::string> strings{""};
  std::vector<WatchdogLine> watchdog;
  bool mentions_nccl = false;
  bool folded = false;  // Ray replaced repeated lines with a count
};

// Takes any text in pieces of any size, and passes over what it does not know.
class LogReader {
 public:
  void feed(std::string_view text);
  Log finish() &&;

 private:
  void read_line(std::string_view line);
  void read_message(std::string_view before, std::string_view message);
  bool read_call(std::string_view message, LogLine& line);

  Log log_;
  std::string unfinished_;
  std::map<LogProcess, std::uint32_t> processes_;
  StringTable strings_;
};

}  // namespace shardcheck::traces
