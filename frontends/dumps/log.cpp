#include "frontends/dumps/log.h"

#include <algorithm>
#include <cctype>

#include "frontends/dumps/limits.h"
#include "frontends/dumps/scan.h"
#include "frontends/dumps/spelling.h"

namespace shardcheck::traces {
namespace {

constexpr std::string_view kInfo = " NCCL INFO ";
constexpr std::size_t kNone = std::string_view::npos;

// Removes the longest ending whose letters all pass `belongs`.
template <class Predicate>
std::string_view consume_ending(std::string_view& text, Predicate belongs) {
  std::size_t begin = text.size();
  while (begin > 0 && belongs(text[begin - 1])) --begin;
  const std::string_view ending = text.substr(begin);
  text.remove_suffix(ending.size());
  return ending;
}

std::optional<std::int64_t> consume_last_field(std::string_view& text) {
  std::string_view digits = consume_ending(text, is_digit);
  if (!text.ends_with(':')) return std::nullopt;
  text.remove_suffix(1);
  return consume_number(digits);
}

std::string without_colours(std::string_view line) {
  std::string plain;
  for (std::size_t at = 0; (at = line.find("\x1b[")) != kNone;) {
    plain += line.substr(0, at);
    const std::size_t last = line.find_first_not_of("0123456789;", at + 2);
    line.remove_prefix(last == kNone ? line.size() : last + 1);
  }
  return plain += line;
}

struct Speaker {
  LogProcess process;
  std::uint32_t thread = 0;
};

// From text that ends "host:pid:tid [device]".
std::optional<Speaker> speaker_of(std::string_view text) {
  const std::size_t device = text.rfind(" [");
  if (device == kNone) return std::nullopt;
  text = text.substr(0, device);
  const auto thread = consume_last_field(text);
  const auto pid = consume_last_field(text);
  if (!thread || !pid) return std::nullopt;
  std::string_view host = consume_ending(text, [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '-' || letter == '_' || letter == '.';
  });
  if (host.size() > kLongestName) host.remove_prefix(host.size() - kLongestName);
  return Speaker{{std::string(host), *pid}, static_cast<std::uint32_t>(*thread)};
}

std::optional<int> as_rank(std::optional<std::int64_t> number) {
  if (!number || *number < 0 || *number >= kMostRanks) return std::nullopt;
  return static_cast<int>(*number);
}

// PyTorch writes "[rank3]:" and Open MPI "[1,3]<stdout>:". Other launchers count nodes or local
// ranks.
std::optional<int> launcher_rank(std::string_view prefix) {
  if (const auto rank = as_rank(number_after(prefix, "[rank"))) return rank;
  return mentions(prefix, "]<std") ? as_rank(number_after(prefix, "[1,")) : std::nullopt;
}

std::string_view nccl_type(std::int64_t number) {
  constexpr std::array kNames{"int8", "Byte",  "Int",    "uint32",   "Long",    "uint64",
                              "Half", "Float", "Double", "BFloat16", "fp8e4m3", "fp8e5m2"};
  return number >= 0 && number < std::ssize(kNames) ? kNames[number] : "another type";
}

// Higher numbers are handles of the caller's own operators, and may differ between ranks.
ReduceOp nccl_reduction(std::int64_t number) {
  constexpr std::array kOps{ReduceOp::kSum, ReduceOp::kProd, ReduceOp::kMax, ReduceOp::kMin,
                            ReduceOp::kAvg};
  return number >= 0 && number < std::ssize(kOps) ? kOps[number] : ReduceOp::kSum;
}

std::optional<std::uint64_t> address_after(std::string_view text, std::string_view marker) {
  text = after(text, marker);
  if (text.starts_with("0x")) text.remove_prefix(2);
  return consume_number<std::uint64_t>(text, 16);
}

std::optional<std::int64_t> first_number(std::string_view line,
                                         std::initializer_list<std::string_view> markers) {
  for (const std::string_view marker : markers) {
    if (const auto number = number_after(line, marker)) return number;
  }
  return std::nullopt;
}

// "[PG 1 Rank 0]", "[PG 1 (tp) Rank 0]" or "[PG ID 1 PG GUID 7(tp) Rank 0]"
void read_group_tag(std::string_view tag, WatchdogLine& report) {
  tag = tag.substr(0, std::min(tag.find(" Rank "), kLongestName));
  if (mentions(tag, "GUID ")) tag = after(tag, "GUID ");
  report.group = tag.substr(0, tag.find_first_of("( "));
  const std::string_view description = after(tag, "(");
  report.description = description.substr(0, description.find(')'));
}

bool read_init(std::string_view before, std::string_view message, LogLine& line, Log& log) {
  const auto rank = as_rank(number_after(message, " rank "));
  const auto size = first_number(message, {" nranks ", " nRanks "});
  if (!rank || !size || *rank >= *size || *size > kMostRanks) return false;
  line.detail = log.inits.size();
  log.inits.push_back({.rank = *rank,
                       .size = static_cast<int>(*size),
                       .device = number_after<int>(message, " cudaDev ").value_or(0),
                       .complete = mentions(message, "- Init COMPLETE"),
                       .id = address_after(message, " commId "),
                       .parent = address_after(message, " parent "),
                       .split_count = first_number(message, {" splitCount ", " childCount "}),
                       .color = number_after(message, " color ").value_or(0),
                       .launcher_rank = launcher_rank(before)});
  return true;
}

void read_watchdog(std::string_view line, Log& log) {
  WatchdogLine report;
  const std::string_view work = after(line, "collective operation timeout: WorkNCCL(");
  const auto sequence = number_after(work, "SeqNum=");
  if (sequence && *sequence > 0 && *sequence <= kMostSequence) {
    const std::string_view operation = after(work, "OpType=");
    report.operation = operation.substr(0, std::min(operation.find_first_of(",)"), kLongestName));
    report.sequence = *sequence;
    report.input_count = number_after(work, "NumelIn=");
    report.output_count = number_after(work, "NumelOut=");
  }
  report.enqueued = first_number(line, {"ast enqueued NCCL work: ", "ast enqueued work: "});
  report.completed = first_number(line, {"ast completed NCCL work: ", "ast completed work: "});
  if (report.operation.empty() && !(report.enqueued && report.completed)) return;

  const std::string_view tag = after(line, "[PG ");
  const auto rank =
      as_rank(tag.empty() ? number_after(line, "[Rank ") : number_after(tag, "Rank "));
  if (!rank) return;
  report.group_rank = *rank;
  report.launcher_rank = launcher_rank(line);
  read_group_tag(tag, report);
  log.watchdog.push_back(std::move(report));
}

}  // namespace

void LogReader::feed(std::string_view text) {
  const auto is_end = [](char letter) { return letter == '\n' || letter == '\r'; };
  for (const char* end = nullptr;
       (end = std::find_if(text.begin(), text.end(), is_end)) != text.end();) {
    const std::string_view line(text.begin(), end);
    read_line(unfinished_.empty() ? line : std::string_view(unfinished_ += line));
    unfinished_.clear();
    text.remove_prefix(line.size() + 1);
  }
  unfinished_ += text;
  if (unfinished_.size() > kLongestLine) unfinished_.erase(0, unfinished_.size() - kLongestLine);
}

Log LogReader::finish() && {
  read_line(unfinished_);
  return std::move(log_);
}

// Processes that share a pipe can put several messages on one line.
void LogReader::read_line(std::string_view line) {
  if (line.size() > kLongestLine) line.remove_prefix(line.size() - kLongestLine);
  if (!mentions(line, "NCCL") && !mentions(line, "[PG ")) return;
  std::string plain;
  if (mentions(line, "\x1b[")) line = plain = without_colours(line);
  log_.mentions_nccl |= mentions(line, kInfo) || mentions(line, " NCCL WARN ");
  log_.folded |= mentions(line, "x across cluster]");
  read_watchdog(line, log_);
  for (std::size_t at = line.find(kInfo); at != kNone;) {
    const std::string_view before = line.substr(0, at);
    line.remove_prefix(at + kInfo.size());
    at = line.find(kInfo);
    read_message(before, line.substr(0, at));
  }
}

void LogReader::read_message(std::string_view before, std::string_view message) {
  const bool is_call =
      message.substr(std::min(message.find(':'), message.size())).starts_with(": opCount ") &&
      message.find(' ') > message.find(':');
  const bool is_init = mentions(message, "- Init START") || mentions(message, "- Init COMPLETE");
  const bool is_end =
      mentions(message, "- Destroy COMPLETE") || mentions(message, "- Abort COMPLETE");
  const std::optional<Speaker> speaker =
      is_call || is_init || is_end ? speaker_of(before) : std::nullopt;
  if (!speaker) return;
  const auto [known, added] = processes_.try_emplace(speaker->process, processes_.size());
  if (added) log_.processes.push_back(speaker->process);

  const auto comm = address_after(message, "comm ");
  LogLine line{.comm = comm.value_or(0), .process = known->second, .thread = speaker->thread};
  line.kind = is_call   ? LogLine::Kind::kCall
              : is_init ? LogLine::Kind::kInit
                        : LogLine::Kind::kDestroy;
  const bool whole = comm && (is_call ? read_call(message, line)
                                      : !is_init || read_init(before, message, line, log_));
  if (!whole) line.kind = LogLine::Kind::kDamaged;
  log_.lines.push_back(line);
}

bool LogReader::read_call(std::string_view message, LogLine& line) {
  const auto count = number_after(message, " count ");
  const auto type = number_after(message, " datatype ");
  const auto reduction = number_after(message, " op ");
  const auto root = number_after<int>(message, " root ");
  if (!count || !type || !reduction || !root || *count < 0 || *count > kMostElements) return false;
  if (!mentions(message, " stream ") && !mentions(message, " [nranks=")) return false;

  const Operation operation = operation_named(message.substr(0, message.find(':')));
  const RecordedCall call = record_call(operation, count, nccl_type(*type));
  line.signature = call.signature;
  line.detail = strings_.store(call.description, log_.strings);
  if (has_root(operation.op) || is_transfer(operation.op)) line.signature.peer = {*root};
  if (reduces(operation.op)) line.signature.reduce_op = nccl_reduction(*reduction);
  return true;
}

}  // namespace shardcheck::traces
