// Shorthands for reading scenarios in tests.
#pragma once

#include <gmock/gmock.h>

#include <string>
#include <vector>

#include "base/errors.h"
#include "base/spelling.h"
#include "frontends/scenario/read/reader.h"

namespace shardcheck {

using Overrides = std::vector<std::string>;

// The smallest scenario, changed by `overrides`.
inline Scenario scenario_with(const Overrides& overrides) {
  return read_scenario_text(R"({"parallel": {}})", "job.json", {overrides});
}

inline Job job_with(const Overrides& overrides) {
  return std::get<Job>(scenario_with(overrides).work);
}

// A JSON list.
inline std::string repeated(const std::string& item, std::size_t count) {
  return "[" + join(Words(count, item)) + "]";
}

inline std::string refusal_of(std::string_view text, const Overrides& overrides = {}) {
  try {
    read_scenario_text(text, "job.json", {overrides});
  } catch (const InputError& error) {
    return error.what();
  }
  return "(accepted)";
}

struct Refusal {
  Overrides overrides;
  std::string message;  // a part of it
};

inline void expect_refusals(const std::vector<Refusal>& refusals,
                            std::string_view text = R"({"parallel": {}})") {
  for (const Refusal& refusal : refusals) {
    const std::string message = refusal_of(text, refusal.overrides);
    EXPECT_THAT(message, testing::StartsWith("job.json: "));
    EXPECT_THAT(message, testing::HasSubstr(refusal.message));
  }
}

}  // namespace shardcheck
