"""Rank 1 reduces float16 while the others reduce bfloat16.

torchrun --nproc-per-node 4 --master-addr 127.0.0.1 dtype_mismatch.py [--bug]
"""

import sys
from datetime import timedelta

import torch
import torch.distributed as dist

TIMEOUT = timedelta(seconds=10)


def run(bug):
    rank = dist.get_rank()
    dtype = torch.float16 if bug and rank == 1 else torch.bfloat16
    grad = torch.ones(64, dtype=dtype)
    dist.all_reduce(grad)
    print(f"rank {rank}: {grad.unique().tolist()} (expected [4.0])")


if __name__ == "__main__":
    dist.init_process_group("gloo", timeout=TIMEOUT)
    run(bug="--bug" in sys.argv)
    dist.destroy_process_group()
