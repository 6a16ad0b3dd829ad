"""ZeRO broadcasts each shard with a group rank as src (tp=2, dp=2).

torchrun --nproc-per-node 4 --master-addr 127.0.0.1 group_rank_src.py [--bug]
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
    dp = my_group([[0, 2], [1, 3]], "dp")
    members = dist.get_process_group_ranks(dp)
    shards = [torch.full((4,), float(rank)) for _ in members]
    for group_rank, shard in enumerate(shards):
        src = group_rank if bug else members[group_rank]
        dist.broadcast(shard, src=src, group=dp)
    print(f"rank {rank}: owners {[int(s[0]) for s in shards]} (expected {members})")


if __name__ == "__main__":
    dist.init_process_group("gloo", timeout=TIMEOUT)
    run(bug="--bug" in sys.argv)
    dist.destroy_process_group()
