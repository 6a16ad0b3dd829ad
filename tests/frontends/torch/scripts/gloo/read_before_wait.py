"""The result of an async all_reduce is read before wait().

torchrun --nproc-per-node 4 --master-addr 127.0.0.1 read_before_wait.py [--bug]
"""

import sys
from datetime import timedelta

import torch
import torch.distributed as dist

TIMEOUT = timedelta(seconds=10)


def run(bug):
    rank, world = dist.get_rank(), dist.get_world_size()
    stale = 0
    for _ in range(100):
        grad = torch.ones(1024)
        work = dist.all_reduce(grad, async_op=True)
        if not bug:
            work.wait()
        update = grad.clone()
        work.wait()
        stale += int(update.ne(world).any())
    print(f"rank {rank}: {stale} of 100 reads were stale (expected 0)")


if __name__ == "__main__":
    dist.init_process_group("gloo", timeout=TIMEOUT)
    run(bug="--bug" in sys.argv)
    dist.destroy_process_group()
