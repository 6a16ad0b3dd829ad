"""Accumulation under DDP. --bug synchronises the first microbatch of a step, not the last."""

import sys
from contextlib import nullcontext

import torch
import torch.distributed as dist
from torch import nn
from torch.nn import functional
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

BUG = "--bug" in sys.argv
dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()
torch.manual_seed(0)
data = TensorDataset(torch.randn(64, 8), torch.randn(64, 4))
loader = DataLoader(data, batch_size=8 // world, sampler=DistributedSampler(data, shuffle=False))
model = DistributedDataParallel(nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 4)))
opt = torch.optim.AdamW(model.parameters(), lr=0.01)
ACCUMULATE = 2
for i, (x, y) in enumerate(loader):
    last = (i + 1) % ACCUMULATE == 0
    sync = i % ACCUMULATE == 0 if BUG else last
    with nullcontext() if sync else model.no_sync():
        (functional.mse_loss(model(x), y) / ACCUMULATE).backward()
    if last:
        opt.step()
        opt.zero_grad()
dist.destroy_process_group()
