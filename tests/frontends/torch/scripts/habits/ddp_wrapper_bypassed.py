"""--bug runs the forward pass on the inner module, so DDP never reduces."""

import sys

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
for x, y in loader:
    net = model.module if BUG else model
    functional.mse_loss(net(x), y).backward()
    opt.step()
    opt.zero_grad()
dist.destroy_process_group()
