#include "frontends/scenario/run/expectation.h"

#include <fmt/core.h>

namespace shardcheck {
namespace {

std::vector<std::string> differences(const Expectation& expect, const Finding& found) {
  std::vector<std::string> list;
  const auto add = [&list](const char* key, std::string_view wanted, std::string_view got) {
    list.push_back(fmt::format("expect.{} is {}, but the finding has {}", key,
                               wanted.empty() ? "none" : wanted, got.empty() ? "none" : got));
  };
  if (expect.kind && expect.kind != found.kind)
    add("kind", name_of(*expect.kind), name_of(found.kind));
  if (expect.site && expect.site != found.site) add("site", *expect.site, found.site);
  if (expect.step && expect.step != found.step) {
    add("step", std::to_string(*expect.step), found.step ? std::to_string(*found.step) : "");
  }
  if (expect.tensor && expect.tensor != found.tensor) add("tensor", *expect.tensor, found.tensor);
  if (expect.culprits && expect.culprits != sorted_set(found.culprits)) {
    add("culprits", format_ranks(*expect.culprits), format_ranks(found.culprits));
  }
  return list;
}

}  // namespace

void hold_against(const std::optional<Expectation>& expect, Result& result) {
  result.surprises.clear();
  result.expects_finding = expect.has_value();
  if (!expect) return;
  if (result.findings.empty()) {
    result.surprises.emplace_back("the scenario expects a finding, but there is none");
  } else {
    result.surprises = differences(*expect, result.findings.front());
  }
}

}  // namespace shardcheck
