"""Runs under the interpreter that has PyTorch, to try shardcheck.testing."""

import torch
import torch.distributed as dist
from shardcheck.testing import run_on_ranks


def reduce(size_on_rank_1):
    dist.all_reduce(torch.ones(size_on_rank_1 if dist.get_rank() == 1 else 4))


if __name__ == "__main__":
    print(run_on_ranks(reduce, 3, args=[4])["verdict"])
    run_on_ranks(reduce, 3, args=[5])
