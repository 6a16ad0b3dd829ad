// The histories of a run, lined up: which call of one rank belongs with which of another.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <span>
#include <string_view>
#include <vector>

#include "base/lists.h"
#include "core/record/history.h"
#include "core/record/job_facts.h"

namespace shardcheck::calls {

struct CallRef {
  GlobalRank rank;
  std::uint32_t index = 0;  // into the rank's events
  auto operator<=>(const CallRef&) const = default;
};
using Calls = std::vector<CallRef>;

// Calls that match by position: a group's collectives, the creation of groups, or the transfers
// from one rank to another.
struct Stream {
  const Group* group = nullptr;
  bool transfers = false;
  Ranks members;                                      // of transfers: the sender, then the receiver
  std::vector<std::vector<std::uint32_t>> calls;      // of each member
  std::vector<std::vector<std::uint32_t>> positions;  // of those calls, if histories are partial

  std::optional<CallRef> call(std::size_t member, std::size_t position) const;
  Calls calls_at(std::size_t position) const;
  Calls all_calls() const;  // member by member
};

struct Place {
  std::int32_t stream = -1;  // none for a local or rejected call, or if its partners are lost
  std::uint32_t position = 0;
  auto operator<=>(const Place&) const = default;
};

class RunRecord {
 public:
  explicit RunRecord(std::span<const History> histories, JobFacts facts = {});
  RunRecord(const RunRecord&) = delete;  // it points into its own facts

  const Ranks& ranks() const { return ranks_; }
  const std::vector<Stream>& streams() const { return streams_; }

  const JobFacts& facts() const { return facts_; }
  // The facts list the site of every call, so labels are unique and must agree.
  bool is_declared() const { return is_declared_; }
  bool has_stages() const { return !facts_.stages.empty(); }
  int stage_of(GlobalRank rank) const { return has_stages() ? facts_.stages[rank.value] : 0; }

  // The histories were rebuilt from dumps or logs.
  bool is_partial() const { return !histories_.empty() && histories_.front().partial; }
  const Partial& partial(GlobalRank rank) const { return *history(rank).partial; }
  // Whether the record holds the rank's latest call, as that of a whole history does.
  bool is_current(GlobalRank rank) const {
    return !is_partial() || partial(rank).record == Record::kCurrent;
  }
  Ranks unrecorded(const Ranks& ranks) const {
    return filtered(ranks, [&](GlobalRank rank) { return !is_current(rank); });
  }
  // In a partial run: the call's group may have more members than it lists.
  bool on_guessed_group(CallRef call) const {
    return partial(call.rank).groups[event(call).group].guessed;
  }
  // In a partial run, what stands for the op and its arguments; empty if the signature does.
  std::string_view description(CallRef call) const {
    return is_partial() ? history(call.rank).strings[event(call).label.subject]
                        : std::string_view();
  }

  const History& history(GlobalRank rank) const { return histories_[rank.value]; }
  std::uint32_t call_count(GlobalRank rank) const { return history(rank).events.size(); }
  const Event& event(CallRef call) const { return history(call.rank).events[call.index]; }
  const Signature& signature(CallRef call) const { return event(call).signature; }
  const Group& group(CallRef call) const { return history(call.rank).groups[event(call).group]; }
  Place place(CallRef call) const { return places_[call.rank.value][call.index]; }
  // These two take a call that has a place. It is among its own partners.
  const Stream& stream(CallRef call) const { return streams_[place(call).stream]; }
  Calls partners(CallRef call) const { return stream(call).calls_at(place(call).position); }
  Pieces pieces(CallRef call) const;
  bool is_pending(CallRef call) const { return event(call).state == EventState::kPending; }
  // Pending, and not even begun: an earlier call of its rank holds one of its lanes.
  bool is_queued(CallRef call) const { return queued_.contains(call); }

  // The label with string numbers that all ranks share, and equal for a send and its receive.
  StoredLabel key(CallRef call) const { return key(call.rank, event(call).label); }
  StoredLabel key(GlobalRank rank, StoredLabel label) const {
    label.site = shared_strings_[rank.value][label.site];
    label.subject = shared_strings_[rank.value][label.subject];
    return label;
  }
  // Null unless the facts list the site. Addresses are in the order of that list.
  const SiteFacts* site_of(const StoredLabel& key) const { return sites_[key.site]; }
  const std::string& site(CallRef call) const {
    return history(call.rank).strings[event(call).label.site];
  }
  int step(CallRef call) const { return event(call).label.step; }

  // Every call of `ranks` for which `wanted` holds, but for rejected ones.
  template <class Predicate>
  Calls find_calls(const Ranks& ranks, Predicate wanted) const {
    Calls found;
    for (const GlobalRank rank : ranks) {
      for (CallRef call{rank}; call.index < call_count(rank); ++call.index) {
        if (event(call).state != EventState::kRejected && wanted(call)) found.push_back(call);
      }
    }
    return found;
  }

  // How many calls before `end`, of its rank, are `wanted`.
  template <class Predicate>
  int count_calls(CallRef end, Predicate wanted) const {
    int count = 0;
    for (CallRef call{end.rank}; call < end; ++call.index) count += wanted(call) ? 1 : 0;
    return count;
  }

 private:
  using StreamKey = std::tuple<std::uint64_t, int, int>;  // group, sender, receiver
  struct Membership {
    std::int32_t stream = -1;
    std::size_t member = 0;
  };

  void share_strings();
  void line_up(GlobalRank rank, std::map<StreamKey, std::int32_t>& known);
  Membership find_membership(CallRef call, std::map<StreamKey, std::int32_t>& known);
  void find_queued(GlobalRank rank);
  void find_queued_on_device(GlobalRank rank);

  std::span<const History> histories_;
  JobFacts facts_;
  Ranks ranks_;
  std::vector<std::vector<std::uint32_t>> shared_strings_;
  std::vector<const SiteFacts*> sites_;  // by shared string
  std::vector<Stream> streams_;
  std::vector<std::vector<Place>> places_;
  std::set<CallRef> queued_;
  bool is_declared_ = true;
};

inline bool is_rejected(const Event& event) { return event.state == EventState::kRejected; }

inline Ranks ranks_of(const Calls& calls) { return sorted_set(transformed(calls, &CallRef::rank)); }

// The sorted set of the ranks in either list.
inline Ranks united(Ranks ranks, const Ranks& more) {
  append(ranks, more);
  return sorted_set(std::move(ranks));
}

}  // namespace shardcheck::calls
