"""Rank 2 leaves out a call. With `sleep`, no rank ever makes one."""

import sys
import time

import torch
import torch.distributed as dist

dist.init_process_group("nccl")
if sys.argv[1:] == ["sleep"]:
    time.sleep(60)
if dist.get_rank() != 2:
    dist.all_reduce(torch.ones(1))
