// The judge's claims, each of what one tensor should be, put to the value checker.
#pragma once

#include "check/values/value_checker.h"
#include "frontends/torch/message.h"

namespace shardcheck::torch {

// Answers whether the claim holds, and by what share of its tolerance. It makes no finding, since
// the judge may yet learn that its own reference is at fault.
Json check_claim(const Message& message, ValueChecker& checker);
void report_claim(const Message& message, ValueChecker& checker);
// For what no tensor shows.
void report_fault(const Fields& fields, ValueChecker& checker);

}  // namespace shardcheck::torch
