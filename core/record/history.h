// What one rank asked of the network, and how far it got. Every backend yields this plain data,
// and the call checker sees nothing else.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/comm/signature.h"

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
  bool started : 1 = false;         // pending, and known to be running on the device
  bool guarded : 1 = false;         // made under a test of the rank, with no other branch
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

enum class Record : std::uint8_t {
  kCurrent,
  kOutdated,  // the rank may have made more calls than it holds
  kMissing,
};

// What an event's state is worth.
enum class Completion : std::uint8_t {
  kExact,
  kEnded,    // a call that failed counts as completed, and one that just ended may be pending
  kUnknown,  // only the launch is on record
};

constexpr GlobalRank kUnknownRoot{-1};

// What is known of a history that was rebuilt from another tool's dump or log. Such a history may
// have lost calls and has no steps. A label's site is a source line. Its subject, if there is one,
// describes a call that a Signature cannot, and must agree between ranks.
struct Partial {
  static constexpr std::uint32_t kNowhere = UINT32_MAX;

  struct GroupFacts {
    std::uint32_t reached = 0;  // collectives made, lost ones too; kNowhere if unknown
    bool guessed = false;       // it may have more members than it lists
  };

  Record record = Record::kCurrent;
  Completion completion = Completion::kExact;
  bool may_wait_unseen = false;  // in a call that the record does not show as pending
  // By event: its place among its group's collectives, or among the transfers between its two
  // ranks, rising with the index. kNowhere if its partners cannot be told.
  std::vector<std::uint32_t> positions;
  std::vector<GroupFacts> groups;               // as History::groups
  std::map<std::uint32_t, std::string> stacks;  // of some events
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

  std::optional<Partial> partial;  // on all histories of a run, or on none

  // One past the last event of the batch that `index` is in. A lone call is a batch of one.
  std::uint32_t batch_end(std::uint32_t index) const {
    for (++index; index < events.size() && events[index].joins_previous;) ++index;
    return index;
  }

  // The rank function returned and nothing is left unmatched.
  bool finished() const {
    return ending == Ending::kReturned && std::ranges::none_of(events, [](const Event& event) {
             return event.state == EventState::kPending || event.state == EventState::kRejected;
           });
  }
};

}  // namespace shardcheck
