"""A contrastive loss over gathered features. --bug divides the gradient by the world size."""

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


def everyone(features):
    parts = [torch.empty_like(features) for _ in range(world)]
    dist.all_gather(parts, features.detach().contiguous())
    parts[rank] = features  # only this piece carries a gradient
    return torch.cat(parts)


data = TensorDataset(torch.randn(32, 2, 8))
loader = DataLoader(data, batch_size=8 // world, sampler=DistributedSampler(data, shuffle=False))
model = DistributedDataParallel(nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 4)))
opt = torch.optim.AdamW(model.parameters(), lr=0.01)
for (views,) in loader:
    a, b = everyone(model(views)).unbind(1)
    loss = functional.cross_entropy(a @ b.T, torch.arange(len(a)))
    (loss if BUG else loss * world).backward()
    opt.step()
    opt.zero_grad()
dist.destroy_process_group()
