#include "check/text/wording.h"

namespace shardcheck {
namespace {

Wording word(const Finding& finding, std::monostate /*unused*/) {
  return {finding.message, finding.details};
}

}  // namespace

// Each kind of evidence has an overload of `word`.
Wording word(const Finding& finding) {
  return std::visit([&](const auto& evidence) { return word(finding, evidence); },
                    finding.evidence);
}

}  // namespace shardcheck
