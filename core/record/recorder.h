// Writes one rank's History as its calls start and end, and knows the work in flight. Every front
// end that runs ranks records through it, so their histories mean the same.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <span>

#include "core/comm/request.h"
#include "core/record/history.h"

namespace shardcheck {

// One collective, group creation or batch that the rank has started, and whose results it lacks.
struct InFlight {
  std::vector<Request> requests;
  std::vector<Lane> lanes;
  std::vector<std::int64_t> after;  // work of other lanes that its stream waits for
  std::uint32_t first_event = 0;
  bool local = false;

  // An empty collective is never queued, so it has nothing to wait behind.
  bool is_queued() const { return !local || requests.front().group.size() == 1; }
  bool runs_behind(const InFlight& earlier) const {
    return this != &earlier && share_a_lane(lanes, earlier.lanes);
  }
};

class Recorder {
 public:
  const History& history() const { return history_; }
  History take_history();
  // By the caller's numbers, which must rise in the order of starting.
  const std::map<std::int64_t, InFlight>& in_flight() const { return in_flight_; }

  // Adds an event for each request, and keeps the work until `retire`.
  InFlight& start(std::int64_t work, std::vector<Request> requests,
                  const std::function<Label(std::size_t)>& label_of, int thread = 0);
  // An event alone, for a call that is over before the next. The reference lasts until then.
  Event& add(const Request& request, const Label& label);
  void reject(const Signature& signature, const Group& group, const Label& label);

  // All in flight that `work` runs behind, in order, and then `work`; none if it has been retired.
  std::vector<std::int64_t> with_predecessors(std::int64_t work) const;
  void mark_awaited(const InFlight& work);
  void mark_guarded(const InFlight& work);
  void mark_completed(const InFlight& work);
  void retire(std::int64_t work) { in_flight_.erase(work); }

  void add_split(const GroupSplit& split) { history_.splits.push_back(split); }
  void add_note(std::string_view fact);
  // Only a call's first race is kept. Without `where`, the rank is at its latest call.
  void add_race(std::uint32_t event, Access access, const std::optional<Label>& where);
  void end(Ending ending, std::string failure, const std::optional<Label>& where);

 private:
  std::span<Event> events_of(const InFlight& work);
  // Each string and group is stored once.
  StoredLabel store(const std::optional<Label>& label);
  std::uint32_t store(std::string_view text);
  std::uint16_t store(const Group& group);

  History history_;
  // Indices of the strings in alphabetical order: a fraction of the memory of a map.
  std::vector<std::uint32_t> sorted_strings_;
  std::map<std::int64_t, InFlight> in_flight_;
};

}  // namespace shardcheck
