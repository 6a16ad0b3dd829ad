"""A frozen pipeline stage skips the grad-norm all_reduce (pp=2, dp=2).

torchrun --nproc-per-node 4 --master-addr 127.0.0.1 empty_stage.py [--bug]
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


def run(bug):
    rank = dist.get_rank()
    dp = my_group([[0, 1], [2, 3]], "dp")
    pp = my_group([[0, 2], [1, 3]], "pp")
    grads = [torch.ones(8)] if rank < 2 else []  # stage 1 is frozen
    for _ in range(3):
        for grad in grads:
            dist.all_reduce(grad, group=dp)
        if grads or not bug:
            norm_sq = sum((g.square().sum() for g in grads), torch.zeros(1))
            dist.all_reduce(norm_sq, group=pp)
        loss = torch.ones(1)
        dist.all_reduce(loss)
    print(f"rank {rank}: loss {loss.item()} (expected 4.0)")


if __name__ == "__main__":
    dist.init_process_group("gloo", timeout=TIMEOUT)
    run(bug="--bug" in sys.argv)
    dist.destroy_process_group()
