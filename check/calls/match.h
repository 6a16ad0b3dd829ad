// The calls that match by position in a stream, and where they first fail to agree.
#pragma once

#include <optional>
#include <vector>

#include "check/calls/run_record.h"

namespace shardcheck::calls {

// One position of a stream.
struct Match {
  const Stream* stream = nullptr;
  std::size_t position = 0;
  Calls present;         // never empty
  Ranks absent;          // members that made no call at this position
  Ranks unknown;         // members whose record cannot say whether they did
  bool settled = false;  // the calls paired up and ran, rightly or not
  bool arguments_differ = false;
  bool labels_differ = false;
};

// Of calls at one position of a stream.
bool arguments_differ(const RunRecord& run, const Calls& calls);
// Whether two calls can run together, as far as their own arguments go.
bool can_meet(const RunRecord& run, CallRef call, CallRef other);

// `position` must hold a call.
Match match_at(const RunRecord& run, const Stream& stream, std::size_t position);
// The first position that never ran.
std::optional<Match> first_open(const RunRecord& run, const Stream& stream);
// The first position whose calls have different labels, whether or not it ran.
std::optional<Match> first_slip(const RunRecord& run, const Stream& stream);

// If `calls`, of one group, are all all_to_alls: the senders and receivers that disagree on a
// piece.
std::vector<std::pair<CallRef, CallRef>> mismatched_pairs(const RunRecord& run, const Calls& calls);

Calls calls_in(const std::vector<Match>& matches);

// The call after which a finding is named: one of the innocent, and if possible on a group of the
// first culprit on which that rank does not itself wait.
std::optional<CallRef> awaited_call(const RunRecord& run, const Calls& calls,
                                    const Ranks& culprits);

// Which calls may be mere consequences of calls that paired up wrongly, since data flowed to them.
class Fallout {
 public:
  Fallout(const RunRecord& run, const std::vector<Match>& matches);

  bool reaches(GlobalRank rank) const { return first_tainted_[rank.value] != kNever; }
  bool reaches(const Match& match) const;

 private:
  static constexpr std::uint32_t kNever = UINT32_MAX;
  std::vector<std::uint32_t> first_tainted_;  // event index, by rank
};

}  // namespace shardcheck::calls
