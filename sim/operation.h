// The data of matched calls. A rank's input is copied when the call starts, unless the rank is
// blocked until it has been read, and its result when it waits. So even a racy program has one
// outcome.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "core/comm/reduction.h"
#include "sim/matcher.h"

namespace shardcheck {

class Exchange;

// Where one participant will find its result. Filled in when its call matches.
struct Receipt {
  std::shared_ptr<Exchange> exchange;
  std::size_t place = 0;

  std::span<const std::byte> result() const;
};

// What one participant brings.
class Contribution {
 public:
  // `size` bytes at `to` that come from byte `from` of an earlier call's result.
  struct Patch {
    std::shared_ptr<const Receipt> receipt;
    std::size_t from = 0;
    std::size_t to = 0;
    std::size_t size = 0;
  };

  Contribution(const Request& request, bool source_stays);

  // Makes the part of `source` that `earlier_target` overlaps come from that earlier call's
  // result, which has not landed yet.
  void read_through(const Tensor& source, const Tensor& earlier_target,
                    const std::shared_ptr<const Receipt>& earlier);
  void read_through(const Patch& patch);
  // Only once the earlier calls have matched.
  Bytes& bytes();
  ByteView view() { return lent_.empty() ? bytes() : lent_; }
  Pieces pieces() const { return {even_piece_, &counts_}; }

 private:
  ByteView lent_;  // in place of a copy, for a reduction
  Bytes bytes_;
  std::vector<Patch> patches_;
  std::int64_t even_piece_;
  PieceCounts counts_;
};

// A submission with its data: one contribution and one receipt for each request.
struct Operation : Submission {
  // `sources_stay`: nothing will touch the calls' inputs until the caller asks for their results.
  Operation(GlobalRank caller, std::span<const Request> calls, bool sources_stay = false);

  std::vector<Contribution> contributions;
  std::vector<std::shared_ptr<Receipt>> receipts;
};

// Turns the contributions of matched operations into their receipts.
void exchange_data(std::span<const Participant> participants);

}  // namespace shardcheck
