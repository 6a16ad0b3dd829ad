// Calls of a declared run that should not be where they are. The ranks that they wait for seem to
// have skipped them, and are innocent.
#pragma once

#include <map>
#include <optional>

#include "check/calls/call_order.h"
#include "check/calls/diagnosis.h"

namespace shardcheck::calls {

class StrayCalls {
 public:
  explicit StrayCalls(const RunRecord& run) : run_(run) {}

  // `side` is the calls of `match` that have one label.
  std::optional<Blame> blame(const Match& match, const Calls& side);

 private:
  std::optional<Blame> made_elsewhere(const Match& match, const Calls& side);
  std::optional<Blame> choose_group(const Calls& here, const Calls& there);
  bool on_foreign_group(CallRef call);
  bool misaddressed(CallRef call);

  // How one site was used in the whole run, by the name of the group.
  struct GroupUse {
    int first_step = INT32_MAX;
    bool completed = false;
    Ranks ranks;
  };
  struct SiteUse {
    std::map<std::string, GroupUse> groups;
    // By subject and instance: transfers towards later stages less those towards earlier ones.
    std::map<std::pair<std::uint32_t, int>, int> upward;
  };
  const SiteUse& use_of_site(CallRef call);

  const RunRecord& run_;
  std::map<std::uint32_t, SiteUse> uses_;
};

}  // namespace shardcheck::calls
