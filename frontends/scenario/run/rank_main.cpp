// shardcheck-rank-mpi and shardcheck-rank-nccl: the engine, linked with one transport.
#include "frontends/scenario/run/rank_order.h"
#include "real/rank_process.h"

int main(int argc, char** argv) {
  namespace real = shardcheck::real;
  return real::run_rank_program({argv + 1, argv + argc},
                                {real::check_machine, real::make_transport},
                                shardcheck::carry_out_order);
}
