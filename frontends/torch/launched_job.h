// A script whose ranks torchrun, srun or mpirun has started, each as this program. Rank 0 checks.
// Each of the others starts its rank, and connects it to rank 0.
#pragma once

#include "frontends/torch/script_options.h"
#include "real/admission.h"

namespace shardcheck::torch {

// Takes the job's size, and what the script expects of torchrun, into `options`. Throws CannotRun
// if the job spans machines without a secret.
void adopt_job(const real::OuterJob& job, ScriptOptions& options);

// The other ranks, as rank 0 sees them.
class Followers {
 public:
  // Returns once all have joined. Throws CannotRun.
  explicit Followers(const real::OuterJob& job);

  real::Channel take_control(int rank);
  real::Channel take_calls(int rank);
  // They wait for this: a launcher ends the whole job as soon as one rank fails.
  void release(int exit_status);

 private:
  std::vector<std::vector<real::Arrival>> arrivals_;
};

// Returns rank 0's exit status. Throws CannotRun if rank 0 is lost.
int follow(const real::OuterJob& job, const ScriptOptions& options);

}  // namespace shardcheck::torch
