#include "cli/exit_status.h"

#include <new>

#include "base/errors.h"

namespace shardcheck::cli {

ExitStatus status_of(const Result& result) {
  if (result.verdict() == Verdict::kInconclusive) return ExitStatus::kUndecided;
  return result.as_expected() ? ExitStatus::kAsExpected : ExitStatus::kNotAsExpected;
}

ExitStatus worse_of(ExitStatus a, ExitStatus b) {
  for (const ExitStatus status :
       {ExitStatus::kBadInput, ExitStatus::kNotAsExpected, ExitStatus::kUndecided}) {
    if (a == status || b == status) return status;
  }
  return ExitStatus::kAsExpected;
}

Failure current_failure() {
  try {
    throw;
  } catch (const InputError& error) {
    return {ExitStatus::kBadInput, error.what()};
  } catch (const std::bad_alloc&) {
    return {ExitStatus::kUndecided, "out of memory; try a smaller model or mesh"};
  } catch (const std::exception& error) {
    return {ExitStatus::kUndecided, error.what()};
  }
}

}  // namespace shardcheck::cli
