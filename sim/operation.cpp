#include "sim/operation.h"

namespace shardcheck {

Operation::Operation(GlobalRank caller, std::span<const Request> calls, bool sources_stay)
    : Submission(caller, calls) {
  for (const Request& request : calls) {
    contributions.emplace_back(request, sources_stay);
    receipts.push_back(std::make_shared<Receipt>());
  }
}

void exchange_data(std::span<const Participant> participants) {
  std::vector<Contribution> contributions;
  contributions.reserve(participants.size());
  for (const auto& [submission, index] : participants) {
    contributions.push_back(std::move(static_cast<Operation*>(submission)->contributions[index]));
  }
  const auto exchange = std::make_shared<Exchange>(participants.front().request().signature,
                                                   std::move(contributions));
  std::size_t place = 0;
  for (const auto& [submission, index] : participants) {
    *static_cast<Operation*>(submission)->receipts[index] = {exchange, place++};
  }
}

}  // namespace shardcheck
