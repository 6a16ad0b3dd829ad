"""Rank 2 passes a shorter bucket to all_reduce.

torchrun --nproc-per-node 4 --master-addr 127.0.0.1 size_mismatch.py [--bug]
"""

import sys
from datetime import timedelta

import torch
import torch.distributed as dist

TIMEOUT = timedelta(seconds=10)


def run(bug):
    rank = dist.get_rank()
    for step in range(3):
        numel = 1000 if bug and rank == 2 and step == 1 else 1024
        bucket = torch.ones(numel)
        dist.all_reduce(bucket)
        print(f"rank {rank} step {step}: {bucket.unique().tolist()} (expected [4.0])")


if __name__ == "__main__":
    dist.init_process_group("gloo", timeout=TIMEOUT)
    run(bug="--bug" in sys.argv)
    dist.destroy_process_group()
