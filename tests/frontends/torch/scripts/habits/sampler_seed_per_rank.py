"""--bug seeds each rank's sampler differently, so samples are repeated and others never seen."""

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
data = TensorDataset(torch.randn(64, 8), torch.randn(64, 4), torch.arange(64))
sampler = DistributedSampler(data, seed=1234 * rank if BUG else 0)
loader = DataLoader(data, batch_size=8 // world, sampler=sampler)
model = DistributedDataParallel(nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 4)))
opt = torch.optim.AdamW(model.parameters(), lr=0.01)
seen = torch.zeros(64)
for x, y, index in loader:
    functional.mse_loss(model(x), y).backward()
    opt.step()
    opt.zero_grad()
    seen[index] += 1
dist.all_reduce(seen)
print("never seen", int((seen == 0).sum()))
dist.destroy_process_group()
