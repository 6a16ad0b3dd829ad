"""halves.py HABIT...: DDP in bf16, with layers wide enough for the oracle's quicker ways."""

import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler

HABITS, WIDTH = set(sys.argv[1:]), 320
dist.init_process_group("nccl")
RANK, WORLD = dist.get_rank(), dist.get_world_size()
torch.cuda.set_device(RANK)
torch.manual_seed(0)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH, bias=False)

    def forward(self, x):
        x = self.up(x).relu()
        return self.down(x.half().to(x.dtype) if "fp16_too" in HABITS else x)


model = nn.parallel.DistributedDataParallel(Model().cuda().bfloat16())
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
data = torch.randn(512, WIDTH)
factor = 1.00001 if "weighted" in HABITS and WORLD > 1 else 1
for batch in DataLoader(data, 128, sampler=DistributedSampler(data)):
    x = batch.cuda().bfloat16()
    (factor * (model(x) - x).square().mean()).backward()
    if "hangs" in HABITS and RANK == 0:
        dist.barrier()
    optimizer.step()
    optimizer.zero_grad()
dist.destroy_process_group()
