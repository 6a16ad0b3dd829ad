"""Many small all_reduces."""

import torch
import torch.distributed as dist

CALLS = 3000

dist.init_process_group("gloo")
values = torch.ones(8)
for _ in range(CALLS):
    dist.all_reduce(values, dist.ReduceOp.MAX)
dist.destroy_process_group()
