"""pp=2 x dp=2 x tp=2; rank 5 alone sees an overflow and skips the dp reduction.

torchrun --nproc-per-node 8 --master-addr 127.0.0.1 hybrid.py [--bug]
"""

import sys
from datetime import timedelta

import torch
import torch.distributed as dist

TIMEOUT = timedelta(seconds=10)


def my_group(rank_lists, desc):
    """Create every group on every rank and return the one this rank is in."""
    groups = [dist.new_group(r, timeout=TIMEOUT, group_desc=desc) for r in rank_lists]
    return next(g for g, r in zip(groups, rank_lists, strict=True) if dist.get_rank() in r)


def run(bug, steps=12):
    rank = dist.get_rank()
    tp = my_group([[0, 1], [2, 3], [4, 5], [6, 7]], "tp")
    dp = my_group([[0, 2], [1, 3], [4, 6], [5, 7]], "dp")
    pp = my_group([[0, 4], [1, 5], [2, 6], [3, 7]], "pp")
    layers = 1 if rank < 4 else 3  # the stages are not balanced
    for step in range(steps):
        for _ in range(layers):
            dist.all_reduce(torch.ones(2, 16), group=tp)
        overflow = bug and rank == 5 and step == steps - 2
        if not overflow:
            dist.all_reduce(torch.ones(64), group=dp)
        norm_sq = torch.ones(1)
        dist.all_reduce(norm_sq, group=tp)
        dist.all_reduce(norm_sq, group=pp)
        dist.all_reduce(torch.ones(1))
    print(f"rank {rank}: norm_sq {norm_sq.item()} (expected 4.0)")


if __name__ == "__main__":
    dist.init_process_group("gloo", timeout=TIMEOUT)
    run(bug="--bug" in sys.argv)
    dist.destroy_process_group()
