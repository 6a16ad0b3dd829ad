"""Uses shardcheck.testing with each of its arguments, and prints how the runs ended."""

import flat_zero
import shardcheck
import torch
import torch.distributed as dist
from shardcheck.testing import run_on_ranks


def train():
    shardcheck.reference(flat_zero.on_one_device)
    dist.init_process_group("nccl")
    flat_zero.sharded()


def reduce_without(absent):
    if dist.get_rank() != absent:
        dist.all_reduce(torch.ones(1))


if __name__ == "__main__":
    import on_ranks

    result = run_on_ranks(on_ranks.train, 2, init=False, oracle=True, timeout=120)
    print("trained:", result["verdict"], result["world_size"])
    try:
        run_on_ranks(function=on_ranks.reduce_without, nproc=3, args=[1])
    except AssertionError as error:
        print("raised:", "deadlock" in str(error).lower())
