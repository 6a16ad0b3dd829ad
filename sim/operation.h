// A submission with its data: one contribution and one receipt for each request.
#pragma once

#include "sim/exchange.h"
#include "sim/matcher.h"

namespace shardcheck {

struct Operation : Submission {
  // `sources_stay`: nothing will touch the calls' inputs until the caller asks for their results.
  Operation(GlobalRank caller, std::span<const Request> calls, bool sources_stay = false);

  std::vector<Contribution> contributions;
  std::vector<std::shared_ptr<Receipt>> receipts;
};

// Turns the contributions of matched operations into their receipts.
void exchange_data(std::span<const Participant> participants);

}  // namespace shardcheck
