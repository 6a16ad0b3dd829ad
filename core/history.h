// What one rank asked of the network, and how far it got. Every backend yields this plain data,
// and the hang explainer sees nothing else.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "core/signature.h"

namespace shardcheck {

// A Label whose text is in History::strings.
struct StoredLabel {
  std::int32_t step = 0;
  std::uint32_t site = 0;
  std::uint32_t subject = 0;
  std::int32_t microbatch = -1;
  std::int32_t instance = 0;

  auto operator<=>(const StoredLabel&) const = default;
};

enum class EventState : std::uint8_t {
  kPending,    // started, and never completed
  kCompleted,  // matched, whether or not the rank waited for it
  kLocal,      // took no position: an empty collective, or one on a group of one rank
  kRejected,   // the rank is not in the group, or the root or peer is not
};

// One call. A batch is a run of events.
struct Event {
  Signature signature;
  StoredLabel label;
  std::uint16_t group = 0;  // index into History::groups; the world for new_group
  std::uint8_t thread = 0;  // of the rank; launch order holds only within one
  EventState state : 2 = EventState::kPending;
  bool batched : 1 = false;
  bool joins_previous : 1 = false;  // is in the same batch as the event before it
  bool awaited : 1 = false;         // the rank has begun to wait for it
};
static_assert(sizeof(Event) <= 40, "a large run keeps millions of events");

// The rank touched a buffer of a call that it had not yet waited for.
struct Race {
  std::uint32_t event = 0;
  Access access = Access::kRead;
  StoredLabel where;
};

enum class Ending : std::uint8_t {
  kUnfinished,  // stuck, or still running when the history was taken
  kReturned,
  kFailed,
};

// A rank's number is the index of its history.
struct History {
  std::vector<Event> events;  // in launch order
  std::vector<std::string> strings{""};
  std::vector<Group> groups;
  std::vector<GroupSplit> splits;                      // those that new_group events name
  std::map<std::uint32_t, PieceCounts> uneven_pieces;  // by event
  std::vector<Race> races;
  std::vector<std::string> notes;  // facts given to Comm::note

  Ending ending = Ending::kUnfinished;
  std::string failure;    // what the rank threw
  StoredLabel failed_at;  // and where it was

  // The rank function returned and nothing is left unmatched.
  bool finished() const {
    if (ending != Ending::kReturned) return false;
    for (const Event& event : events) {
      if (event.state == EventState::kPending || event.state == EventState::kRejected) return false;
    }
    return true;
  }
};

}  // namespace shardcheck
