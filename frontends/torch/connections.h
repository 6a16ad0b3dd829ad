// Communicators, and NCCL's connections within them, which are made on first use. Their members
// meet under a name, as in PyTorch's store. One request may be for several.
#pragma once

#include <map>
#include <set>

#include "core/record/script_evidence.h"
#include "frontends/torch/message.h"

namespace shardcheck::torch {

// A host that waits for a connection.
struct Connecting {
  Group group;
  Ranks arrived;
  Ranks absent;
  std::string op;                   // that first uses it
  bool call_is_pending = false;     // so the call checker sees a wait too
  std::optional<calls::Rule> rule;  // none if the call would block anyway
};

class Connections {
 public:
  // Returns the ranks that may now go on.
  Ranks join(GlobalRank rank, const Fields& request);
  bool is_made(const Fields& request) const;
  // The ranks that have yet to come, to any of its connections.
  Ranks absent(const Fields& request) const;
  Connecting describe(const Fields& request, const Group& group, bool call_is_pending) const;

 private:
  bool has_all_members(const Fields& connection) const;

  // By name, then by the members that those who arrived expect.
  std::map<std::string, std::map<Ranks, std::set<GlobalRank>>> arrived_;
};

}  // namespace shardcheck::torch
