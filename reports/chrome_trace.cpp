#include "reports/chrome_trace.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "base/json.h"

namespace shardcheck::cli {

// Written as text, since a large run has millions of events.
void ChromeTrace::add(const Result& result) {
  std::map<std::string, std::string> quoted_texts;
  const auto quoted = [&quoted_texts](const std::string& text) -> const std::string& {
    const auto [entry, added] = quoted_texts.try_emplace(text);
    if (added) entry->second = minified_json(text);
    return entry->second;
  };
  const int process = ++processes_;
  const auto add_event = [&](int thread, const std::string& fields) {
    events_ += fmt::format(R"({}{{"pid":{},"tid":{},{}}})", events_.empty() ? "" : ",\n", process,
                           thread, fields);
  };
  const auto name = [&](int thread, const char* kind, const std::string& text) {
    add_event(thread,
              fmt::format(R"("ph":"M","name":"{}_name","args":{{"name":{}}})", kind, quoted(text)));
  };
  int last_tick = 0;
  for (const TimelineLane& lane : result.trace.lanes) {
    if (!lane.calls.empty()) last_tick = std::max(last_tick, lane.calls.back().end);
  }
  name(0, "process", result.name);
  for (const TimelineLane& lane : result.trace.lanes) {
    const int rank = lane.ranks.front().value;
    name(rank, "thread", fmt::format("rank {} ({})", rank, lane.ending));
    for (const TimedCall& call : lane.calls) {
      const std::string title =
          (call.stuck ? "STUCK " : "") + (call.site.empty() ? call.op : call.site);
      add_event(rank, fmt::format(R"("ph":"X","name":{},"cat":"{}","ts":{},"dur":{},)"
                                  R"("args":{{"step":{},"group":{},"size":{}}})",
                                  quoted(title), call.op, call.start,
                                  (call.stuck ? last_tick + 1 : call.end) - call.start, call.step,
                                  quoted(call.group), quoted(call.size)));
    }
  }
}

std::string ChromeTrace::text() const { return "{\"traceEvents\":[\n" + events_ + "\n]}\n"; }

}  // namespace shardcheck::cli
