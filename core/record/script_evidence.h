// The evidence that only a running script gives: of its store, communicators, streams and loaders.
#pragma once

#include <array>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/names.h"
#include "base/shape.h"
#include "core/record/call_evidence.h"

namespace shardcheck::calls {

// Ranks wait for keys of the store.
struct StoreWait {
  struct Waiters {
    Ranks ranks;
    std::string site;
    std::string key;
  };
  std::vector<Waiters> waiters;
  std::optional<Hang> in_calls;  // of the other ranks
};

// Hosts wait for the other members of a communicator that is being made.
struct ConnectionWait {
  struct Absent {
    Ranks ranks;
    std::string site;  // where they wait; empty if they have exited
  };
  Group group;
  Ranks arrived;
  std::vector<Absent> absent;  // none if another group has taken its name
};

// Two accesses to a GPU's memory that nothing orders.
struct StreamRace {
  struct Use {
    Spot spot;
    std::string stream;  // "the default stream"
    std::string op;      // "all_reduce"
    Access access = Access::kRead;
  };
  Use earlier;
  Use later;
  std::optional<Spot> freed_at;  // if the later one is of a new tensor in the same memory
  bool on_host = false;          // the later one
};

// Matched calls move raw memory, and their tensors lie in it differently.
struct LayoutClash {
  struct Use {
    GlobalRank rank;
    Op op = Op::kSend;
    Spot spot;
    Shape strides;
  };
  Shape shape;
  std::array<Use, 2> uses;
};

// A rule of PyTorch's backends, without which a script might not hang.
enum class Rule : std::uint8_t {
  kFirstUse,
  kFirstTransfer,
  kLoneAgainstBatch,
  kLoneInOrder,
  kGroupNames,
};
constexpr auto names_of(Rule /*unused*/) {
  return std::array{"first_use", "first_transfer", "lone_against_batch", "lone_in_order",
                    "group_names"};
}

// What else bears on a hang.
struct Circumstances {
  // The first calls from one line that paired up although their ranks had got unequally far.
  struct Slip {
    struct Position {
      Ranks ranks;
      int count = 0;
    };
    Spot spot;                        // with the earliest step among them
    bool counts_batches = false;      // or else steps
    std::vector<Position> positions;  // rising
  };
  struct Unused {
    Ranks ranks;
    std::vector<std::string> parameters;  // of DDP, which the last backward pass did not reach
  };

  std::set<Rule> rules;
  std::optional<Slip> slip;
  std::vector<Unused> unused;
};

}  // namespace shardcheck::calls
