// Which of two labelled calls a correct rank makes first.
#pragma once

#include <map>
#include <tuple>

#include "check/calls/match.h"

namespace shardcheck::calls {

// A call as one rank makes it, or should.
struct Intent {
  StoredLabel key;
  Op op = Op::kBarrier;
  GlobalRank peer;

  // The same call, whatever its group and arguments.
  bool is(const RunRecord& run, CallRef call) const;
};

Intent intent_of(const RunRecord& run, CallRef call);
// What `member` of the stream must do to match `call`.
Intent counterpart(const RunRecord& run, const Stream& stream, CallRef call, std::size_t member);

enum class Order : std::uint8_t { kUnknown, kBefore, kAfter };

class CallOrder {
 public:
  explicit CallOrder(const RunRecord& run) : run_(run) {}

  // Whether `member` is known to have got beyond the point where it should have matched `awaited`.
  bool went_past(const Match& match, std::size_t member, CallRef awaited);

 private:
  Order order(GlobalRank rank, const Intent& first, const Intent& second);
  Order by_witnesses(GlobalRank rank, const Intent& first, const Intent& second);

  const RunRecord& run_;
  std::map<std::tuple<int, StoredLabel, Op, StoredLabel, Op>, Order> witnessed_;
};

}  // namespace shardcheck::calls
