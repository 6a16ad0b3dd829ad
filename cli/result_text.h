// A result as a person reads it.
#pragma once

#include <string>

#include "cli/console.h"
#include "core/job/scenario.h"
#include "core/record/result.h"

namespace shardcheck::cli {

// `command` reproduces the run; `console` decides the colours.
std::string result_text(const Scenario& scenario, const Result& result, const std::string& command,
                        const Console& console);

// The findings or the verdict, and the notes.
std::string outcome_text(const Result& result, const std::string& command, const Console& console);

// "deadlock, step 1, gradient norm", or the verdict if nothing was found.
std::string result_in_brief(const Result& result);

}  // namespace shardcheck::cli
