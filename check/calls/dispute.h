// The places where the members of a stream stop agreeing.
#pragma once

#include <optional>
#include <vector>

#include "check/calls/run_record.h"

namespace shardcheck::hang {

struct Dispute {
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
Dispute dispute_at(const RunRecord& run, const Stream& stream, std::size_t position);
// The first position that never ran.
std::optional<Dispute> first_open(const RunRecord& run, const Stream& stream);
// The first position whose calls have different labels, whether or not it ran.
std::optional<Dispute> first_slip(const RunRecord& run, const Stream& stream);

// The pairs of `calls`, all all_to_alls of one group, that disagree on a piece: sender, receiver.
std::vector<std::pair<CallRef, CallRef>> disputed_pairs(const RunRecord& run, const Calls& calls);

Calls calls_in(const std::vector<Dispute>& disputes);

// The call after which a finding is named: one of the innocent, and if possible on a group of the
// first culprit on which that rank does not itself wait.
std::optional<CallRef> awaited_call(const RunRecord& run, const Calls& calls,
                                    const Ranks& culprits);

// Which calls may be mere consequences of calls that paired up wrongly, since data flowed to them.
class Fallout {
 public:
  Fallout(const RunRecord& run, const std::vector<Dispute>& disputes);

  bool reaches(GlobalRank rank) const { return first_tainted_[rank.value] != kNever; }
  bool reaches(const Dispute& dispute) const;

 private:
  static constexpr std::uint32_t kNever = UINT32_MAX;
  std::vector<std::uint32_t> first_tainted_;  // event index, by rank
};

}  // namespace shardcheck::hang
