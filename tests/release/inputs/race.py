"""Reads a result before the wait."""

import torch
import torch.distributed as dist

dist.init_process_group("nccl")
values = torch.ones(4)
work = dist.all_reduce(values, async_op=True)
values.sum()
work.wait()
